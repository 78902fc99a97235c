"""The compiled code: vectors, matrix products, and each part of a net with its derivative."""
