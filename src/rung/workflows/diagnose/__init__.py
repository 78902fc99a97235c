"""The diagnosis of a run, or of a table of predictions. Start with ``diagnosis``."""
