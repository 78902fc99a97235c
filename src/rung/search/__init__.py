"""Trying recipes and averaging the best, for any task, through its trainer."""
