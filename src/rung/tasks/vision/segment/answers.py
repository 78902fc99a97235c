"""Moved."""

from rung.targets.masks import Masks

__all__ = ["Masks"]
