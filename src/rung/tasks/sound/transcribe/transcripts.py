"""Transcripts: their spelling, their tokens, and how they are scored and written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import regex

from rung.core.records import Role
from rung.core.values import object_array
from rung.data.table import Table
from rung.data.text.corpus import is_spaced
from rung.data.text.tokens import normalise_unicode
from rung.metrics import Metric
from rung.metrics.translation import edits
from rung.settings import Settings
from rung.targets.labelled import groups, missing_label_notes
from rung.targets.texts import Outputs
from rung.task import Examples, Raw

_UNSPOKEN = regex.compile(r"(?<!\w)'|'(?!\w)|[^\P{P}'%&@#]")


@dataclass(frozen=True)
class Transcripts(Outputs):
    """The target of speech recognition, scored by word and character error rates.

    A pretrained model's predictions are ``timed``: they have each word's start and end.
    """

    timed: bool = False

    @classmethod
    def fit(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        (name,) = raw.targets
        texts = normalise_transcripts([c for t in raw.tables for c in t.cells[name]], settings)
        spaced = is_spaced(list(texts[train])) or all(text.isascii() for text in texts[train])
        return cls(name, "wer" if spaced else "cer"), replace(raw.examples(), truth=texts)

    def encode(self, examples: Examples, annotations: Table, settings: Settings) -> Examples:
        texts = normalise_transcripts(list(annotations.cells[self.name]), settings)
        notes = (*examples.notes, *missing_label_notes(annotations, texts != ""))
        return replace(examples, truth=texts, groups=groups([annotations], settings), notes=notes)

    def metrics(self) -> dict[str, Metric]:
        return {name: metric for name, metric in super().metrics().items() if "bleu" not in name}

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """For a pretrained model, the edits. Its loss would fall by learning the case alone."""
        if not self.timed:
            return super().losses(truth, predictions)
        pairs = zip(truth, predictions, strict=True)
        return np.array([edits(t, p["text"], self.usual == "wer")[0] for t, p in pairs], float)

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        names = ("words", "starts", "ends") if self.timed else ()
        lists = {name: pd.Series([p[name] for p in predictions], dtype=object) for name in names}
        return super().columns(predictions) | lists

    def roles(self) -> tuple[Role, ...]:
        detail = "written with each word's time" if self.timed else "aligned with the sound by CTC"
        return (Role(self.name, "transcript", detail),)


def normalise_transcripts(cells: Sequence[Any], settings: Settings) -> np.ndarray:
    """Normalise the spelling of transcripts.

    Capitals and punctuation cannot be heard, so by default they are not learned or scored.
    """
    texts = ("" if pd.isna(cell) else normalise_unicode(str(cell)) for cell in cells)
    if settings.lowercase is not False:
        texts = (_UNSPOKEN.sub(" ", text.lower().replace("’", "'")) for text in texts)
    return object_array(" ".join(text.split()) for text in texts)
