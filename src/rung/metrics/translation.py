"""BLEU, word error rate (WER) and character error rate (CER), against one reference.

BLEU (Papineni et al., 2002) is sacreBLEU's default (Post, 2018): the tokens of mteval-v13a, four
orders, and exponential smoothing. Where the references are Chinese, the tokens are those of
its ``zh``. Japanese, for which sacreBLEU needs a dictionary, has each kana as a token too.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from rung.metrics.metric import Metric, Sums, ratio, summed
from rung.metrics.sequences import collector, quotient, share

ORDERS = 4
_MARKUP = {"<skipped>": "", "-\n": "", "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}
_MARKS = r"!-&(-+/:-@\[-`{-~"
_ALONE = re.compile(f"[{_MARKS}]")
# sacreBLEU's zh also sets apart all from U+2001 to U+2A6D, such as curly quotes and dashes.
_ZH = (
    r"\u2001-\u2a6d\u2e80-\u2fdf\u2ff0-\u303f\u3100-\u312f\u31a0-\u31ef\u3200-\u4db5\u4e00-\u9fbb"
    r"\uf900-\ufa2d\ufa30-\ufa6a\ufa70-\ufad9\ufe10-\ufe1f\ufe30-\ufe4f\uff00-\uffef"
)
_ALONE_IN_ZH = re.compile(rf"[{_MARKS}{_ZH}\u3041-\u30ff]")
_HAN_OR_KANA = re.compile(r"[\u3041-\u30ff\u3400-\u9fff]")
_AFTER, _BEFORE = re.compile(r"([^0-9])([.,])"), re.compile(r"([.,])([^0-9])")
_DASH = re.compile(r"(?<=[0-9])-")


@lru_cache(1 << 16)
def bleu_tokens(text: str, chinese: bool = False) -> tuple[str, ...]:
    """Tokenise as mteval-v13a does or, if ``chinese``, as sacreBLEU's ``zh`` does.

    Punctuation stands alone, except an apostrophe, a hyphen after a letter, and a point in a
    number.
    """
    if chinese:
        text = _ALONE_IN_ZH.sub(r" \g<0> ", text.strip())
    else:
        for markup, plain in _MARKUP.items():
            text = text.replace(markup, plain)
        text = _ALONE.sub(r" \g<0> ", f" {text} ")
    text = _BEFORE.sub(r" \1 \2", _AFTER.sub(r"\1 \2 ", text))
    return tuple(_DASH.sub(" - ", text).split())


def _ngrams(tokens: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(n)), strict=False))


def _collect_bleu(truth: Any, predictions: Any, cased: bool) -> Sums:
    """All references are tokenised alike: as Chinese, if most have Han characters or kana."""
    chinese = 2 * sum(bool(_HAN_OR_KANA.search(text)) for text in truth) > len(truth)
    count = partial(_bleu_counts, cased=cased, chinese=chinese)
    return collector(count, 2 * ORDERS + 1)(truth, predictions)


def _bleu_counts(reference: str, prediction: Any, cased: bool, chinese: bool) -> list[int]:
    """The matches of each order, the n-grams written of each order, and the reference's length."""
    true, written = (
        bleu_tokens(x if cased else x.lower(), chinese) for x in (reference, prediction["text"])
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
            partial(_collect_bleu, cased=cased),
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
