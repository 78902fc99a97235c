"""Faces, or any identity: a vector for each image, near for one person."""

from rung.tasks.vision.faces.task import FacesTask

__all__ = ["FacesTask"]
