"""Tables as input: the choice of columns, and their encoding as numbers and codes."""
