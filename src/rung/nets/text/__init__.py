"""Networks for sequences of tokens. Token 0 is padding, which follows a sequence and changes
nothing in its result."""
