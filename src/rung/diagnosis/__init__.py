"""What is wrong with a model, as findings with their evidence."""

from rung.diagnosis.ladder import Ladder, Measured, compute_ladder

__all__ = ["Ladder", "Measured", "compute_ladder"]
