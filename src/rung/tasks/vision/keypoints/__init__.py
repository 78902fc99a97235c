"""Keypoints: the landmarks of one object, or its class and box."""

from rung.tasks.vision.keypoints.task import KeypointsTask

__all__ = ["KeypointsTask"]
