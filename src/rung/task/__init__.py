"""What a task is made of: an ``Input``, a ``Target`` and a ``Model``, in one ``Task`` row.

The search, the ladder, the run folder, the report and the server come with it. Start with ``task``.
"""

from rung.task.examples import Examples, PriorRun, Raw, Sources
from rung.task.extras import Augmenting, Extras, FastPredictor, Rows, Samples, Tabular
from rung.task.input import BatchedInput, Input
from rung.task.model import Model, initial_network, loop_parts, loop_trainer
from rung.task.plan import Ensemble, Member, Plan, ProbeBudget
from rung.task.state import State
from rung.task.target import Target
from rung.task.task import FittedTask, Task, predict_ensemble

__all__ = [
    "Augmenting",
    "BatchedInput",
    "Ensemble",
    "Examples",
    "Extras",
    "FastPredictor",
    "FittedTask",
    "Input",
    "Member",
    "Model",
    "Plan",
    "PriorRun",
    "ProbeBudget",
    "Raw",
    "Rows",
    "Samples",
    "Sources",
    "State",
    "Tabular",
    "Target",
    "Task",
    "initial_network",
    "loop_parts",
    "loop_trainer",
    "predict_ensemble",
]
