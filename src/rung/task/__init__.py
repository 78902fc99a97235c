"""What a task must provide. Search, the ladder, the run folder and the report come with it.

A task is a class that fulfils ``Task``, so start with ``protocol``. It passes the records of
``examples`` and ``model``, and has ``answers``. ``loop_training`` trains it, unless it has a
trainer of its own, and ``optional`` lists what else it may offer.
"""

from rung.task.answers import Answers, HasOutputFormat, Structured, Thresholded
from rung.task.examples import Examples, PriorRun, Raw, Sources
from rung.task.loop_training import Ragged, Trainable, initial_network, loop_parts, loop_trainer
from rung.task.model import Ensemble, Member, Plan, ProbeBudget, State
from rung.task.optional import (
    CanGenerate,
    CanOverfit,
    CanStream,
    DrawsPredictions,
    FastPredictor,
    HasAugmentation,
    HasBaselines,
    HasCache,
    HasComparabilityKey,
    HasFigures,
    HasMismatchAdvice,
    HasModelFiles,
    RewordsFindings,
    Rows,
    Samples,
    Tabular,
    UsesDecision,
    decided,
)
from rung.task.protocol import Task, predict_ensemble

__all__ = [
    "Answers",
    "CanGenerate",
    "CanOverfit",
    "CanStream",
    "DrawsPredictions",
    "Ensemble",
    "Examples",
    "FastPredictor",
    "HasAugmentation",
    "HasBaselines",
    "HasCache",
    "HasComparabilityKey",
    "HasFigures",
    "HasMismatchAdvice",
    "HasModelFiles",
    "HasOutputFormat",
    "Member",
    "Plan",
    "PriorRun",
    "ProbeBudget",
    "Ragged",
    "Raw",
    "RewordsFindings",
    "Rows",
    "Samples",
    "Sources",
    "State",
    "Structured",
    "Tabular",
    "Task",
    "Thresholded",
    "Trainable",
    "UsesDecision",
    "decided",
    "initial_network",
    "loop_parts",
    "loop_trainer",
    "predict_ensemble",
]
