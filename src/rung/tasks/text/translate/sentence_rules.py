"""The baseline of summaries: the simple rule for picking a sentence that does best in training."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import regex

from rung.metrics.rouge import rouge_l, rouge_n, rouge_words
from rung.nets.bins import evenly_spaced

_BREAK = regex.compile(r"""(?<=[.!?…।؟]["'”’)]?)\s+(?=\P{Ll})|(?<=[。！？])|\s*\n\s*""")
_MAX_EXAMPLES, _CUE_WORDS = 1_000, 100

Rule = Callable[[list[str]], str]


def sentences_of(text: str) -> list[str]:
    """The text's sentences, and at least one. A full stop before lower case ends none."""
    return [sentence for sentence in _BREAK.split(text.strip()) if sentence] or [""]


def best_sentence_rule(
    texts: Sequence[str], summaries: Sequence[str]
) -> tuple[str, Callable[[str], str]]:
    """The name of the rule with the highest ROUGE-L on these examples, and the rule.

    The rules take a sentence by its place, the first few, the one most like the whole text, or the
    first that has a certain common word, as "we" marks the point of an abstract.
    """
    rows = evenly_spaced(len(texts), _MAX_EXAMPLES)
    documents = [sentences_of(texts[row]) for row in rows]
    counts = Counter(word for row in rows for word in dict.fromkeys(rouge_words(texts[row])))
    rules: dict[str, Rule] = {
        "first sentence": lambda sentences: sentences[0],
        "second sentence": lambda sentences: sentences[:2][-1],
        "third sentence": lambda sentences: sentences[:3][-1],
        "last sentence": lambda sentences: sentences[-1],
        "first two sentences": lambda sentences: " ".join(sentences[:2]),
        "first three sentences": lambda sentences: " ".join(sentences[:3]),
        "most central sentence": _most_central,
    }
    for word, _ in counts.most_common(_CUE_WORDS):
        rules[f'first sentence with "{word}"'] = partial(_first_with, word)
    totals = np.zeros(len(rules))
    for row, sentences in zip(rows, documents, strict=True):
        picks = [rule(sentences) for rule in rules.values()]
        scores = {pick: rouge_l(summaries[row], pick) for pick in set(picks)}
        totals += [scores[pick] for pick in picks]
    name = list(rules)[totals.argmax()]
    return name, lambda text: rules[name](sentences_of(text))


def _most_central(sentences: list[str]) -> str:
    return max(sentences, key=partial(rouge_n, " ".join(sentences), n=1))


def _first_with(word: str, sentences: list[str]) -> str:
    return next((s for s in sentences if word in rouge_words(s)), sentences[0])
