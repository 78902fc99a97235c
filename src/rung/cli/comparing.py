"""``rung compare``."""
