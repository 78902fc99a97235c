"""The task ``forecast``: the next periods of one series or of thousands."""
