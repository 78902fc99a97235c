"""rung on a GPU."""
