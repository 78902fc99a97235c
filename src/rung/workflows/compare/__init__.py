"""Stored runs, compared on the examples that all of them held out, or on new data."""
