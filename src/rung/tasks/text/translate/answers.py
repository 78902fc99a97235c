"""Moved."""

from rung.targets.texts import Outputs

__all__ = ["Outputs"]
