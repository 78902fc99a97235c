"""ROUGE-1, ROUGE-2 and ROUGE-L (Lin, 2004): each summary's F1 against one reference, averaged.

On ASCII text they equal those of Google's rouge-score without stemming. That drops every other
letter. Here a word is a run of any letters and digits, or one character in a script without spaces.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from unicodedata import normalize

import regex
from rapidfuzz.distance import LCSseq

from rung.metrics.metric import Metric, summed
from rung.metrics.sequences import collector, quotient

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(
    rf"[[\p{{L}}\p{{N}}]&&{_UNSPACED}]\p{{M}}*|(?:[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*)+",
    regex.V1,
)


@lru_cache(1 << 14)
def rouge_words(text: str) -> tuple[str, ...]:
    """The words that ROUGE compares, in lower case and without punctuation."""
    return tuple(_WORD.findall(normalize("NFKC", text).casefold()))


def rouge_n(reference: str, text: str, n: int) -> float:
    """The F1 of the n-grams that the two texts share."""
    true, written = (
        Counter(words[start : start + n] for start in range(len(words) - n + 1))
        for words in (rouge_words(reference), rouge_words(text))
    )
    return 2 * (true & written).total() / max(true.total() + written.total(), 1)


def rouge_l(reference: str, text: str) -> float:
    """The F1 of the longest common subsequence of the two texts' words."""
    true, written = rouge_words(reference), rouge_words(text)
    return 2 * LCSseq.similarity(true, written) / max(len(true) + len(written), 1)


def rouge_metrics() -> dict[str, Metric]:
    """The three scores, from 0 to 100. The truth is a text, and a prediction has a ``text``."""
    scores: dict[str, Callable[[str, str], float]] = {
        "rouge_l": rouge_l,
        "rouge_1": partial(rouge_n, n=1),
        "rouge_2": partial(rouge_n, n=2),
    }
    return {name: _mean_of(name, score) for name, score in scores.items()}


def _mean_of(name: str, score: Callable[[str, str], float]) -> Metric:
    def count(reference: str, prediction: Any) -> Sequence[float]:
        return 100 * score(reference, prediction["text"]), 1

    metric = summed(name, collector(count, 2), quotient, perfect=100.0, higher_is_better=True)
    return replace(metric, failure=100.0)
