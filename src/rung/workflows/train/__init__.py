"""``rung train``: read, split, search, measure, calibrate and store. Start with ``pipeline``."""
