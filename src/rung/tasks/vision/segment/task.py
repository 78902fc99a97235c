"""Moved."""

from rung.tasks.segment import MODELS, TASK

__all__ = ["MODELS", "TASK"]
