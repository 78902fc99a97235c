"""Text classification and regression: classes, numbers and labels for whole texts."""

from rung.tasks.text.classify.task import TextTask

__all__ = ["TextTask"]
