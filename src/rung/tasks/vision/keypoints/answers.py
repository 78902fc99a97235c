"""Moved."""

from rung.targets.points import Points

__all__ = ["Points"]
