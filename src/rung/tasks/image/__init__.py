"""Image classification and regression: the task ``image``."""

from rung.tasks.image.task import ImageTask

__all__ = ["ImageTask"]
