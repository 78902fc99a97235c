"""Moved."""

from rung.targets.boxes import Boxes

__all__ = ["Boxes"]
