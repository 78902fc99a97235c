"""The tokens and model sizes that a seq2seq model may have, and the hyperparameters of each."""

from collections import Counter
from typing import Any

import numpy as np

from rung.data.text.corpus import is_spaced
from rung.data.text.tokens import Vocabulary, words_of
from rung.models import budgets, planning
from rung.settings import Settings
from rung.settings.text import Unit

USUAL = "transformer"
_FEW_WORDS, _SHORT = 300, 40
_TRANSFORMERS = (
    (64, 64),
    (96, 96),
    (128, 128),
    (128,) * 3,
    (192,) * 3,
    (256,) * 3,
    (256,) * 4,
    (384,) * 4,
)
_RECURRENT = ((64,), (128,), (192,), (256,), (256, 256), (512, 512))


def vocabulary_of(texts: list[str], unit: Unit | None, settings: Settings) -> Vocabulary:
    """Fit a vocabulary of words, characters or subwords on ``texts``.

    Words if a few make up everything, as phonemes do. Characters if texts are short.
    """
    words = Counter(word for text in texts for word in words_of(text))
    if unit is None and len(words) <= min(_FEW_WORDS, words.total() / 20) and is_spaced(texts):
        unit = "words" if not any(word.isdecimal() and word[1:] for word in words) else None
    if unit is None:
        unit = "characters" if np.mean([len(text) for text in texts]) < _SHORT else "subwords"
    most = int(np.clip(words.total() / 100, 500, 8_000)) if unit == "subwords" else 20_000
    least = 2 if unit == "words" and len(words) > _FEW_WORDS else 1
    blank = Vocabulary(unit, bool(settings.lowercase), "added")
    return blank.fitted(texts, settings.vocabulary or most, least)


def size_schedule(model: str | None, rows: int, typical: int) -> planning.SizeSchedule:
    """The schedule for so many pairs, whose outputs have ``typical`` tokens."""
    model, largest = model or USUAL, int(np.clip(3072 / typical, 16, 128))
    batch = min(budgets.batch_size(rows // 4, 256), budgets.batch_size(8 * largest, 256))

    def values(shape: planning.Shape, epochs: float) -> dict[str, Any]:
        rate = 0.004 if model.startswith("rnn") else 0.012 * min(128 / shape[0], 1)
        return {
            "model": model,
            "batch_size": batch,
            "learning_rate": budgets.two_digits(rate),
            "weight_decay": 0.1,
            "dropout": 0.0 if epochs < 5 else 0.1 if epochs < 20 else 0.2,
            "label_smoothing": 0.1,
        }

    shapes = _TRANSFORMERS if model == "transformer" else _RECURRENT
    return planning.SizeSchedule(
        shapes, values, rows, 6, 30, 15 * rows * typical, 2, scoring_share=1.5
    )
