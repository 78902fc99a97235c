"""``rung improve``: apply one remedy, train again, keep it or take it back, and repeat."""
