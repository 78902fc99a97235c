"""Segmentation: a class for every pixel."""

from rung.tasks.vision.segment.task import SegmentTask

__all__ = ["SegmentTask"]
