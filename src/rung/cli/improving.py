"""``rung improve``."""
