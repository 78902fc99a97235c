"""What a task must provide. Search, the ladder, the run folder and the report come with it.

A task is a class that fulfils ``Task``, so start with ``protocol``. It passes the records of
``examples`` and ``model``, and has ``answers``. ``loop_training`` trains it, unless it has a
trainer of its own, and ``optional`` lists what else it may offer.
"""

from rung.task.answers import Answers, Structured, Thresholded, Writing
from rung.task.examples import Examples, PriorRun, Raw, Sources
from rung.task.loop_training import Ragged, Trainable, initial_network, loop_parts, loop_trainer
from rung.task.model import Ensemble, Member, Plan, Probing, State
from rung.task.optional import (
    Advising,
    Augmenting,
    Caching,
    CanOverfit,
    Deciding,
    Drawing,
    FastPredictor,
    Generating,
    HasBaselines,
    HasComparabilityKey,
    HasFigures,
    Publishing,
    Rewording,
    Rows,
    Samples,
    Streaming,
    Tabular,
    decided,
)
from rung.task.protocol import Task, predict_ensemble

__all__ = [
    "Advising",
    "Answers",
    "Augmenting",
    "Caching",
    "CanOverfit",
    "Deciding",
    "Drawing",
    "Ensemble",
    "Examples",
    "FastPredictor",
    "Generating",
    "HasBaselines",
    "HasComparabilityKey",
    "HasFigures",
    "Member",
    "Plan",
    "PriorRun",
    "Probing",
    "Publishing",
    "Ragged",
    "Raw",
    "Rewording",
    "Rows",
    "Samples",
    "Sources",
    "State",
    "Streaming",
    "Structured",
    "Tabular",
    "Task",
    "Thresholded",
    "Trainable",
    "Writing",
    "decided",
    "initial_network",
    "loop_parts",
    "loop_trainer",
    "predict_ensemble",
]
