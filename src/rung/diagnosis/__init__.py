"""What is wrong with a model, as findings with their evidence."""

from rung.diagnosis.ladder import Ladder, Measured, climb

__all__ = ["Ladder", "Measured", "climb"]
