"""Moved."""

from rung.tasks.detect import MODELS, TASK

__all__ = ["MODELS", "TASK"]
