"""The models of word vectors: their defaults, and the settings that each takes."""

from typing import Any

from rung.errors import RungError
from rung.settings import Recipe, Settings
from rung.tasks import scope
from rung.tasks.text.base import check_model
from rung.tasks.vectors.training import KERNELS

WIDTH = 100
MODELS = (*KERNELS, "bengio")
DEFAULTS: dict[str, dict[str, Any]] = {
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
        *(
            "hidden",
            "optimizer",
            "momentum",
            "beta2",
            "epsilon",
            "batch_size",
            "schedule",
            "warmup",
        ),
        *("decay_rate", "decay_every", "clip_norm", "accumulate", "ema", "precision"),
        *("weight_decay", "l1", "l2", "patience"),
    ),
}
_NO_USE = ("target", "drop", "group", "time", "weight", "class_weight", "positive", "folds")


def check(settings: Settings) -> None:
    scope.refuse_others(
        settings, "a corpus", (*scope.VECTORS, "embedding", "vocabulary", "lowercase")
    )
    check_model(settings.model, MODELS)
    model = settings.model or KERNELS[0]
    unused = [name for name in Recipe.model_fields if name not in (*_OF_ALL, *_ITS_OWN[model])]
    unused += ["budget"] if model == "glove" else ["counts_mb"]
    unused += ["threads"] if model == "bengio" else []
    scope.refuse(settings, (*_NO_USE, *unused), f"the model {model}")
    if max(settings.trials or 1, settings.ensemble or 1) > 1:
        raise RungError("Word vectors come from one model. To try several, use rung tune.")
