"""Many dense nets at once, on compiled kernels with backpropagation derived by hand."""

from rung.engine.compiled import warm_up
from rung.engine.data import DenseData
from rung.engine.prediction import predict
from rung.engine.trainer import fresh_network, supports, train_jobs
from rung.engine.work import cost

__all__ = ["DenseData", "cost", "fresh_network", "predict", "supports", "train_jobs", "warm_up"]
