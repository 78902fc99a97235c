"""Text as users bring it, and the tokens that it becomes."""
