"""What can go wrong with word vectors that the ladder would not show."""

import math
from collections.abc import Sequence

import numpy as np

from rung.core.records import Finding
from rung.data.text.tokens import UNSPACED
from rung.settings import Recipe, Settings
from rung.words.vectors import Vectors

COLLAPSED, _COMPARED = 0.9, 500


def collapse_findings(vectors: Vectors, recipe: Recipe) -> tuple[Finding, ...]:
    """A warning if the vectors are all alike.

    Training first learns how common each word is, which turns all vectors one way.
    """
    units = vectors.units[:: math.ceil(len(vectors) / _COMPARED)]
    cosine = np.median(np.einsum("ad,bd->ab", units, units)[np.triu_indices(len(units), 1)])
    message = f"The words' vectors are all alike: the median cosine of two is {cosine:.3f}."
    advice = f"Give more text, or train with --set epochs={math.ceil(4 * recipe.epochs)}."
    finding = Finding("undertrained", "warning", "epochs", message, advice)
    return (finding,) if cosine > COLLAPSED else ()


def unspaced_findings(words: Sequence[str], settings: Settings) -> tuple[Finding, ...]:
    """A note if the script has no spaces, so that each character was taken for a word."""
    alone = sum(bool(UNSPACED.fullmatch(word)) for word in words)
    if settings.word_breaks == "spaces" or 2 * alone < len(words):
        return ()
    message = "This script has no spaces between words, so each character gets a vector."
    advice = "For words, put spaces between them with a segmenter, and --set word_breaks=spaces."
    return (Finding("input", "note", "words", message, advice),)


def coverage_findings(known: float, in_training: float) -> tuple[Finding, ...]:
    """A warning if far more words are out of vocabulary than in training."""
    message = (
        f"Only {known:.0%} of these words have a vector, against {in_training:.0%} in training. "
        "The loss is that of those alone."
    )
    return (Finding("input", "warning", "words", message),) if known < 0.8 * in_training else ()
