"""The model sizes that a language model may have, and the hyperparameters of each."""

from typing import Any

import numpy as np

from rung.models import budgets, planning
from rung.settings.text import Unit

USUAL = "lstm"
"""For the work of some minutes, it learns more than a Transformer does."""
_TRANSFORMERS = (
    (64, 64),
    (96, 96),
    (96,) * 3,
    (128,) * 3,
    (128,) * 4,
    (192,) * 4,
    (256,) * 4,
    (256,) * 6,
    (384,) * 6,
)
_RECURRENT = ((64,), (128,), (256,), (384,), (512,), (512, 512), (1024, 1024))


def size_schedule(
    model: str | None, unit: Unit, tokens: int, typical: int
) -> planning.SizeSchedule:
    """The schedule for so many training ``tokens``, of which ``typical`` fill a window."""
    model, windows = model or USUAL, max(tokens // typical, 1)

    def values(shape: planning.Shape, epochs: float) -> dict[str, Any]:
        batch = np.clip((tokens * epochs) ** 0.5, 256, 4096) / typical
        rate = 0.004 if model == "rnn" else min(0.015, 0.2 / sum(shape) ** 0.5)
        narrow = 64 if unit == "characters" else 128
        return {
            "model": model,
            "embedding": None if model == "transformer" else narrow,
            "batch_size": budgets.batch_size(windows, 2 ** max(round(np.log2(batch)), 2)),
            "learning_rate": budgets.two_digits(rate),
            "weight_decay": 0.1,
            "dropout": 0.0 if epochs < 4 else 0.1 if epochs < 15 else 0.2,
        }

    shapes = _TRANSFORMERS if model == "transformer" else _RECURRENT
    return planning.SizeSchedule(shapes, values, windows, 1.5, 20, 1.5 * tokens, scoring_share=0.8)
