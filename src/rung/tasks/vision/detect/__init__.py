"""Object detection: a box, a class and a score for each object."""

from rung.tasks.vision.detect.task import DetectTask

__all__ = ["DetectTask"]
