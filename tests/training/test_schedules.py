import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from rung.core.errors import RungError
from rung.settings import Recipe
from rung.training.schedules import rate_factor


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "constant"}, [1, 1, 1, 1]),
        ({"schedule": "inverse_time"}, [1, 1 / 2, 1 / 4, 1 / 9]),
        ({"schedule": "inverse_time", "decay_rate": 2}, [1, 1 / 3, 1 / 7, 1 / 17]),
        ({"schedule": "exponential"}, [1, 0.9, 0.9**3, 0.9**8]),
        ({"schedule": "inverse_sqrt"}, [1, 2**-0.5, 1 / 2, 1 / 3]),
        ({"schedule": "step"}, [1, 1, 1, 1 / 2]),
        ({"schedule": "step", "decay_every": 3, "decay_rate": 0.9}, [1, 1, 0.1, 0.01]),
    ],
)
def test_decay_after_whole_epochs(settings, expected):
    steps = np.array([0, 1, 3, 8]) * 7
    assert rate_factor(Recipe(**settings), steps, 70, 7) == pytest.approx(expected)


def test_cosine_warms_up_in_a_line_and_then_follows_pytorch():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    oracle, expected = lr_scheduler.CosineAnnealingLR(optimiser, 16), [0.25, 0.5, 0.75, 1]
    for _ in range(16):
        expected += oracle.get_last_lr()
        optimiser.step()
        oracle.step()
    assert rate_factor(Recipe(warmup=0.2), np.arange(20), 20, 5) == pytest.approx(expected)


def test_transformer_is_the_papers_formula_scaled_to_a_peak_of_one():
    steps = np.arange(1, 101)
    paper = np.minimum(steps**-0.5, steps * 10**-1.5)
    factors = rate_factor(Recipe(schedule="transformer", warmup=0.1), steps - 1, 100, 10)
    assert factors == pytest.approx(paper / paper.max())


@pytest.mark.parametrize("schedule", ["cosine", "transformer"])
def test_a_single_step_has_the_full_rate(schedule):
    assert rate_factor(Recipe(schedule=schedule), 0, 1, 1) == 1.0


def test_a_decay_that_would_end_learning_is_refused():
    with pytest.raises(RungError, match="decay_rate must be below 1"):
        rate_factor(Recipe(schedule="exponential", decay_rate=1), 0, 10, 1)
