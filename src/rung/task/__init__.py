"""What a task must provide. Search, the ladder, the run folder and the report come with it.

A task is a class that fulfils ``Task``, so start with ``protocol``. It passes the records of
``examples`` and ``model``, and has ``answers``. ``looping`` trains it, unless it has a trainer of
its own, and ``optional`` lists what else it may offer.
"""

from rung.task.answers import Answers, Structured, Thresholded, Writing
from rung.task.examples import Examples, Handover, PriorRun, Raw, Sources
from rung.task.looping import Ragged, Trainable, first_network, loop_parts, loop_trainer
from rung.task.model import Ensemble, Member, Plan, Probing, State
from rung.task.optional import (
    Advising,
    Augmenting,
    Caching,
    Deciding,
    Drawing,
    Exhibiting,
    Generating,
    Publishing,
    Quick,
    Rewording,
    Rivalled,
    Rows,
    Samples,
    Scaled,
    Streaming,
    Tabular,
    Unrestrained,
    decided,
)
from rung.task.protocol import Task, averaged

__all__ = [
    "Advising",
    "Answers",
    "Augmenting",
    "Caching",
    "Deciding",
    "Drawing",
    "Ensemble",
    "Examples",
    "Exhibiting",
    "Generating",
    "Handover",
    "Member",
    "Plan",
    "PriorRun",
    "Probing",
    "Publishing",
    "Quick",
    "Ragged",
    "Raw",
    "Rewording",
    "Rivalled",
    "Rows",
    "Samples",
    "Scaled",
    "Sources",
    "State",
    "Streaming",
    "Structured",
    "Tabular",
    "Task",
    "Thresholded",
    "Trainable",
    "Unrestrained",
    "Writing",
    "averaged",
    "decided",
    "first_network",
    "loop_parts",
    "loop_trainer",
]
