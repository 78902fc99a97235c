"""What is wrong with a network's training, in rung's own runs and in anyone's PyTorch model."""

from rung.diagnosis.training.gradients import GradientCheck, ParameterCheck, gradcheck
from rung.diagnosis.training.health import Diagnosis, LayerHealth, TrainingHealth
from rung.diagnosis.training.model import diagnose_model
from rung.diagnosis.training.run import examine_run

__all__ = [
    "Diagnosis",
    "GradientCheck",
    "LayerHealth",
    "ParameterCheck",
    "TrainingHealth",
    "diagnose_model",
    "examine_run",
    "gradcheck",
]
