"""BLEU, word error rate (WER) and character error rate (CER), against one reference.

BLEU (Papineni et al., 2002) is sacreBLEU's default (Post, 2018): the tokens of mteval-v13a, four
orders, and exponential smoothing. Han and kana count as a token each, as Chinese needs.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from rung.metrics.metric import Metric, ratio, summed
from rung.metrics.sequences import collector, quotient, share

ORDERS = 4
_MARKUP = {"<skipped>": "", "-\n": "", "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}
_ALONE = re.compile(r"[!-&(-+/:-@\[-`{-~\u3001-\u30ff\u3400-\u9fff\uff01-\uff65]")
_AFTER, _BEFORE = re.compile(r"([^0-9])([.,])"), re.compile(r"([.,])([^0-9])")
_DASH = re.compile(r"(?<=[0-9])-")


@lru_cache(1 << 16)
def bleu_tokens(text: str) -> tuple[str, ...]:
    """Tokenise as mteval-v13a does.

    Punctuation stands alone, except an apostrophe, a hyphen after a letter, and a point in a
    number.
    """
    for markup, plain in _MARKUP.items():
        text = text.replace(markup, plain)
    text = _ALONE.sub(r" \g<0> ", f" {text} ")
    text = _BEFORE.sub(r" \1 \2", _AFTER.sub(r"\1 \2 ", text))
    return tuple(_DASH.sub(" - ", text).split())


def _ngrams(tokens: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(n)), strict=False))


def _bleu_counts(reference: str, prediction: Any, cased: bool) -> list[int]:
    """The matches of each order, the n-grams written of each order, and the reference's length."""
    true, written = (
        bleu_tokens(x if cased else x.lower()) for x in (reference, prediction["text"])
    )
    orders = range(1, ORDERS + 1)
    matches = [(_ngrams(true, n) & _ngrams(written, n)).total() for n in orders]
    return [*matches, *(max(len(written) - n + 1, 0) for n in orders), len(true)]


def _bleu(sums: np.ndarray) -> np.ndarray:
    matches, written, length = sums[..., :ORDERS], sums[..., ORDERS:-1], sums[..., -1]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    precision = np.prod(ratio(smoothed, written, 0.0), axis=-1) ** (1 / ORDERS)
    brevity = np.exp(np.minimum(1 - ratio(length, written[..., 0], np.inf), 0))
    return np.where(length > 0, 100 * brevity * precision * (matches[..., 0] > 0), np.nan)


def edits(reference: str, text: str, by_words: bool) -> tuple[int, int]:
    """The edit distance between the two, and the reference's length."""
    true, written = (x.split() if by_words else x.strip() for x in (reference, text))
    return Levenshtein.distance(true, written), len(true)


def translation_metrics() -> dict[str, Metric]:
    """BLEU, WER, CER and exact match.

    The truth is a text, and a prediction has a ``text``.
    """
    metrics = [
        summed(
            name,
            collector(partial(_bleu_counts, cased=cased), 2 * ORDERS + 1),
            _bleu,
            perfect=100.0,
            higher_is_better=True,
        )
        for name, cased in (("bleu", True), ("bleu_uncased", False))
    ]
    metrics = [replace(bleu, failure=100.0) for bleu in metrics]
    for name, by_words in (("wer", True), ("cer", False)):
        collect = collector(partial(_edit_counts, by_words=by_words), 2)
        rate = summed(name, collect, quotient, perfect=0.0, higher_is_better=False, share=True)
        metrics.append(replace(rate, exposure=lambda sums: sums.amounts[:, 1], failure=1.0))
    exact = collector(lambda true, output: (true.split() == output["text"].split(), 1), 2)
    return {metric.name: metric for metric in (*metrics, share("accuracy", exact, quotient))}


def _edit_counts(reference: str, prediction: Any, by_words: bool) -> tuple[int, int]:
    return edits(reference, prediction["text"], by_words)
