import numpy as np
import pytest

from rung.core.records import Head
from rung.engine import DenseData
from rung.nets.dense import Layout
from rung.settings import Recipe
from rung.training.jobs import Job

HEADS = (Head("m", "multiclass", tuple("abcde")), Head("b", "binary"), Head("r", "regression"))
LAYOUT = Layout(5, (3, 7), (0, 2, 3))


@pytest.fixture
def table():
    """Makes a learnable table with a two-valued column, unknown categories and missing labels."""

    def make(rows=45, layout=LAYOUT, heads=HEADS):
        random = np.random.default_rng(0)
        numbers = random.normal(size=(rows, layout.numbers))
        numbers[:, 2:3] = numbers[:, 2:3] > 0
        codes = random.integers(-1, layout.levels, (rows, len(layout.levels)))
        signal = numbers[:, :2].sum(1) + (codes[:, :1] == 1).sum(1)
        kinds = {
            "multiclass": lambda head: np.clip(np.floor(signal + 2), 0, head.width - 1),
            "binary": lambda head: signal > 0,
            "regression": lambda head: signal / 2,
        }
        targets = np.column_stack([kinds[head.kind](head) for head in heads])
        weights = random.uniform(0.5, 1.5, targets.shape) * (random.random(targets.shape) > 0.1)
        return DenseData(numbers, codes, targets * (weights > 0), weights, layout, heads)

    return make


@pytest.fixture
def job():
    def make(data, name="job", seed=0, watched=0, **settings):
        recipe = Recipe(**{"hidden": (19, 9), "learning_rate": 0.01} | settings)
        rows = np.arange(len(data.numbers))
        return Job(name, recipe, seed, rows[watched:], rows[:watched])

    return make
