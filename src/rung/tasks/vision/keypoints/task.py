"""Moved."""

from rung.tasks.keypoints import MODELS, TASK

__all__ = ["MODELS", "TASK"]
