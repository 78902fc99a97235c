"""Transcripts: their spelling, their tokens, and how they are scored and written."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import regex

from rung.core.records import Role
from rung.core.values import object_array
from rung.data.text.corpus import is_spaced
from rung.data.text.tokens import Vocabulary, normalise_unicode
from rung.metrics import Metric
from rung.settings import Settings
from rung.tasks.text.translate.answers import Outputs

_UNSPOKEN = regex.compile(r"(?<!\w)'|'(?!\w)|[^\P{P}'%&@#]")
_FEW_WORDS, _MIN_USES = 300, 20


@dataclass(frozen=True)
class Transcripts(Outputs):
    """The target of speech recognition, scored by word and character error rates."""

    def metrics(self) -> dict[str, Metric]:
        return {name: metric for name, metric in super().metrics().items() if "bleu" not in name}

    def roles(self) -> tuple[Role, ...]:
        return (Role(self.name, "transcript", "aligned with the sound by CTC"),)


def normalise_transcripts(cells: Sequence[Any], settings: Settings) -> np.ndarray:
    """Normalise the spelling of transcripts.

    Capitals and punctuation cannot be heard, so by default they are not learned or scored.
    """
    texts = ("" if pd.isna(cell) else normalise_unicode(str(cell)) for cell in cells)
    if settings.lowercase is not False:
        texts = (_UNSPOKEN.sub(" ", text.lower().replace("’", "'")) for text in texts)
    return object_array(" ".join(text.split()) for text in texts)


def fit_transcripts(
    name: str, texts: list[str], settings: Settings
) -> tuple[Transcripts, Vocabulary]:
    """The target and the vocabulary of the training transcripts.

    Words if a few make up everything, and otherwise characters.
    """
    words = Counter(word for text in texts for word in text.split())
    spaced = is_spaced(texts) or all(text.isascii() for text in texts)
    few = spaced and len(words) <= min(_FEW_WORDS, words.total() / _MIN_USES)
    unit = settings.tokens or ("words" if few else "characters")
    most = settings.vocabulary or (500 if unit == "subwords" else 20_000)
    vocabulary = Vocabulary(unit, spacing="added").fitted(texts, most)
    return Transcripts(name, "wer" if spaced else "cer"), vocabulary
