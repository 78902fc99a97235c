"""Word vectors from a corpus that stays on disk."""
