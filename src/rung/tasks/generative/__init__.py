"""Models of the examples themselves, for images and for a table's rows."""

from rung.tasks.generative.task import GenerativeTask

__all__ = ["GenerativeTask"]
