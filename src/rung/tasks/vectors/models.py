"""The models of word vectors: their defaults, and the settings that each takes."""

from typing import Any

import numpy as np

from rung.core.errors import RungError
from rung.models import budgets
from rung.settings import Recipe, Settings
from rung.task import settings_checks
from rung.tasks.text.base import check_model
from rung.tasks.vectors.training import KERNELS

WIDTH = 100
MODELS = (*KERNELS, "bengio")
_MIN_READ, _MAX_EPOCHS = 5_000_000, 40
_DEFAULTS: dict[str, dict[str, Any]] = {
    "skipgram": {"learning_rate": 0.025, "epochs": 5},
    "cbow": {"learning_rate": 0.05, "epochs": 5},
    "glove": {"learning_rate": 0.35, "epochs": 15},
    "bengio": {"learning_rate": 4e-3, "hidden": (128,), "weight_decay": 0.05},
}
_OF_ALL = ("model", "embedding", "learning_rate", "epochs", "window")
_ITS_OWN = {
    "skipgram": ("output", "negatives", "subsample"),
    "cbow": ("output", "negatives", "subsample"),
    "glove": ("subsample",),
    "bengio": (
        *("hidden", "optimizer", "momentum", "beta2", "epsilon", "batch_size", "schedule"),
        *("decay_rate", "decay_every", "clip_norm", "accumulate", "ema", "precision"),
        *("weight_decay", "l1", "l2", "patience", "warmup"),
    ),
}
_NO_USE = ("target", "drop", "group", "time", "weight", "class_weight", "positive", "folds", "work")


def values(model: str, words: int) -> dict[str, Any]:
    """The default hyperparameters of ``model`` on a corpus of so many ``words``.

    Until a kernel has read some million words, all its vectors point one way.
    """
    defaults: dict[str, Any] = {
        "model": model,
        "embedding": WIDTH,
        "batch_size": 1,
        **_DEFAULTS[model],
    }
    if model == "bengio":
        epochs = budgets.round_epochs(float(np.clip(2e6 / words, 1, 5)))
        return defaults | {"batch_size": budgets.batch_size(words // 8, 1024), "epochs": epochs}
    return defaults | {"epochs": int(np.clip(_MIN_READ // words, defaults["epochs"], _MAX_EPOCHS))}


def narrower(recipe: Recipe) -> dict[str, Any]:
    """The change that halves the vectors' width."""
    return {"embedding": max((recipe.embedding or WIDTH) // 2, 2)}


def check(settings: Settings) -> None:
    """Refuse the settings that the chosen model cannot use."""
    settings_checks.refuse_others(
        settings, "a corpus", (*settings_checks.VECTORS, "embedding", "vocabulary", "lowercase")
    )
    check_model(settings.model, MODELS)
    model = settings.model or KERNELS[0]
    unused = [name for name in Recipe.model_fields if name not in (*_OF_ALL, *_ITS_OWN[model])]
    if settings.given().get("batch_size") == 1 and model != "bengio":  # as each word is a step
        unused.remove("batch_size")
    unused += [] if model == "glove" else ["counts_mb"]
    unused += ["threads"] if model == "bengio" else []
    settings_checks.refuse(settings, (*_NO_USE, *unused), f"the model {model}")
    if max(settings.trials or 1, settings.ensemble or 1) > 1:
        raise RungError("Word vectors come from one model. To try several, use rung tune.")
