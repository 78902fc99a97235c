"""Stored results as a page or as text. Nothing here computes a statistic."""
