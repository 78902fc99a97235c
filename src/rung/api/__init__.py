"""The public verbs. ``rung`` exports them, each on first use."""
