"""Word vectors from a corpus that stays on disk."""

from rung.tasks.vectors.task import VectorsTask

__all__ = ["VectorsTask"]
