"""Finding objects: a box, a class and a score for each."""

from rung.tasks.vision.detect.task import DetectTask

__all__ = ["DetectTask"]
