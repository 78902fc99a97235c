"""The model sizes that a tagger may have, and the hyperparameters of each."""

from typing import Any

from rung.models import budgets, planning

USUAL = "lstm"
_TRANSFORMERS = ((64, 64), (128, 128), (128,) * 3)
_RECURRENT = ((64,), (64, 64), (96, 96), (128, 128), (192, 192), (256, 256))


def from_scratch(
    model: str | None, rows: int, typical: int, entities: bool
) -> planning.SizeSchedule:
    """The schedule of a tagger trained from scratch on ``rows`` sentences of ``typical`` words."""
    model = model or USUAL

    def values(shape: planning.Shape, epochs: float) -> dict[str, Any]:
        return {
            "model": model,
            "embedding": 64,
            "batch_size": budgets.batch_size(rows, 64),
            "character_width": 64 if shape[0] < 128 else 128,
            "learning_rate": 0.005 if model in ("rnn", "transformer") else 0.012,
            "weight_decay": 0.15,
            "dropout": 0.25 if epochs < 10 else 0.33,
            "token_dropout": 0.1,
        }

    shapes = _TRANSFORMERS if model == "transformer" else _RECURRENT
    most = 8 if entities else 15  # Names are soon known by heart.
    return planning.SizeSchedule(shapes, values, rows, 8, most, 10 * rows * typical)


def fine_tuning(encoder: str, rows: int) -> planning.SizeSchedule:
    """The schedule for fine-tuning a pretrained ``encoder``."""
    values = {"model": encoder, "optimizer": "adamw", "warmup": 0.1, "learning_rate": 2e-4}
    values |= {"batch_size": budgets.batch_size(rows, 32)}
    return planning.SizeSchedule(((),), lambda shape, epochs: values, rows, 3, 5, work=4)
