"""Moved."""

from rung.tasks.faces import MODELS, TASK
from rung.tasks.faces import FaceEmbedder as FacesTask

__all__ = ["MODELS", "TASK", "FacesTask"]
