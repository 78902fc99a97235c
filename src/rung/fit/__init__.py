"""The pipeline of a run: read, split, search, measure, diagnose, store."""
