"""``rung tune``."""
