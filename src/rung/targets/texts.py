"""Targets that are texts: how they are scored and written."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.records import Role
from rung.core.values import object_array
from rung.data.text.corpus import is_spaced
from rung.data.text.tokens import UNSPACED
from rung.metrics import Metric
from rung.metrics.translation import edits, translation_metrics
from rung.settings import Settings
from rung.targets.structured import StructuredTarget
from rung.task import Examples, Raw

_MIN_WORDS, _MIN_DISTINCT = 6, 200


@dataclass(frozen=True)
class Outputs(StructuredTarget):
    """A target that is a text, in the column ``name``. ``usual`` is its default metric."""

    name: str
    usual: str

    @classmethod
    def fit(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        truth = _references(raw.content.targets, settings)
        return cls.of(raw.content.name, list(truth[train])), replace(raw.examples(), truth=truth)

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
        unfit = () if self.usual == "bleu" else ("bleu", "bleu_uncased")
        return {name: known[name] for name in (self.usual, *known) if name not in unfit}

    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        return translation_metrics().get(name or self.usual) or super().metric(name, truth)

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        """The share of the reference that would have to be edited, and at most all of it."""
        pairs = zip(truth, predictions, strict=True)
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
