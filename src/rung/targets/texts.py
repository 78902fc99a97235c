"""Targets that are texts: how they are scored and written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from rung.core.records import Role
from rung.core.values import object_array
from rung.data.text.corpus import is_spaced
from rung.data.text.tokens import UNSPACED
from rung.metrics import Metric
from rung.metrics.rouge import rouge_l, rouge_metrics, rouge_words
from rung.metrics.translation import edits, translation_metrics
from rung.nets.bins import evenly_spaced
from rung.settings import Settings
from rung.targets.structured import StructuredTarget
from rung.task import Examples, Raw

_MIN_WORDS, _MIN_DISTINCT = 6, 200
_MIN_SUMMARY_WORDS, _MAX_SUMMARY_LENGTH = 3, 0.5
_MIN_COPIED = {"summary": 0.3, "rewrite": 0.5}
"""The share of an output's words that its input has too. In a translation it is about a tenth."""


def purpose_of(
    texts: Sequence[str], outputs: Sequence[str]
) -> Literal["summary", "rewrite"] | None:
    """Whether the outputs are phrases in the inputs' own language, and if so, far shorter ones."""
    rows = evenly_spaced(len(texts), 500)
    read, written = ([rouge_words(side[row]) for row in rows] for side in (texts, outputs))
    worded = [[word for word in words if not word.isdecimal()] for words in written]
    count, distinct = sum(map(len, worded)), len(set().union(*worded))
    if count < _MIN_SUMMARY_WORDS * len(rows) or distinct < min(_MIN_DISTINCT, count) / 3:
        return None  # Single words, or a code of a few symbols.
    pairs = zip(worded, map(set, read), strict=True)
    copied = sum(word in known for words, known in pairs for word in words) / count
    is_short = sum(map(len, written)) < _MAX_SUMMARY_LENGTH * sum(map(len, read))
    purpose: Literal["summary", "rewrite"] = "summary" if is_short else "rewrite"
    return purpose if copied >= _MIN_COPIED[purpose] else None


@dataclass(frozen=True)
class Outputs(StructuredTarget):
    """A target that is a text, in the column ``name``. ``usual`` is its default metric."""

    name: str
    usual: str

    @classmethod
    def fit(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        truth = _references(raw.content.targets, settings)
        target = cls.of(raw.content.name, list(truth[train]))
        if raw.prior is not None:
            target = replace(target, usual=cls.restore(raw.prior.state).usual)
        elif purpose_of(list(raw.content.sources[train]), list(truth[train])):
            target = replace(target, usual="rouge_l")
        return target, replace(raw.examples(), truth=truth)

    def encode(self, examples: Examples, annotations: Any, settings: Settings) -> Examples:
        return replace(examples, truth=_references(annotations, settings))

    @classmethod
    def of(cls, name: str, texts: list[str]) -> Self:
        """The target, with a default metric that suits ``texts``.

        BLEU for sentences. For others, the edits of words, or of characters in single words.
        """
        sample = texts[:: max(len(texts) // 2_000, 1)]
        words = [word for text in sample for word in UNSPACED.sub(r" \g<0> ", text).split()]
        if len(words) >= _MIN_WORDS * len(sample) and len(set(words)) >= _MIN_DISTINCT:
            return cls(name, "bleu")
        return cls(name, "wer" if is_spaced(texts) else "cer")

    def metrics(self) -> dict[str, Metric]:
        known = translation_metrics()
        if self.usual == "rouge_l":
            return rouge_metrics() | {"bleu": known["bleu"]}
        unfit = () if self.usual == "bleu" else ("bleu", "bleu_uncased")
        return {name: known[name] for name in (self.usual, *known) if name not in unfit}

    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        known = translation_metrics() | rouge_metrics()
        return known.get(name or self.usual) or super().metric(name, truth)

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        """The share of the reference that would have to be edited, and at most all of it.

        Of a summary or a rewrite, what its ROUGE-L falls short by.
        """
        pairs = zip(truth, predictions, strict=True)
        if self.usual == "rouge_l":
            return np.array([1 - rouge_l(true, output["text"]) for true, output in pairs]), True
        counts = [edits(true, output["text"], self.usual != "cer") for true, output in pairs]
        return np.array([min(wrong / max(size, 1), 1.0) for wrong, size in counts]), True

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        return {
            "prediction": pd.Series([output["text"] for output in predictions], dtype="str"),
            "log_probability": np.array(
                [output["log_probability"] for output in predictions], float
            ),
        }

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": pd.Series(truth, dtype="str")})

    def roles(self) -> tuple[Role, ...]:
        return (Role(self.name, "text", "written token by token"),)


def _references(texts: np.ndarray, settings: Settings) -> np.ndarray:
    """The reference texts, in lower case for a model that cannot write capitals."""
    return object_array(text.lower() for text in texts) if settings.lowercase else texts
