"""Text as input: reading, tokens and statistics."""
