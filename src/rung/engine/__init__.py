"""A fast trainer of many MLPs at once, with backpropagation derived by hand.

On the CPU it is compiled by Numba, and on a GPU the networks are stacked.
"""

from rung.engine.compiled import warm_up
from rung.engine.data import DenseData
from rung.engine.job_progress import supports
from rung.engine.prediction import predict
from rung.engine.stacked.trainer import train_stacks
from rung.engine.trainer import fresh_network, train_jobs
from rung.engine.trees.boosting import TreeInputs, forest_cost
from rung.engine.work import cost

__all__ = [
    "DenseData",
    "TreeInputs",
    "cost",
    "forest_cost",
    "fresh_network",
    "predict",
    "supports",
    "train_jobs",
    "train_stacks",
    "warm_up",
]
