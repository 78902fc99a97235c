"""Sentences for a tagger, from tagged files or from raw text."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
import regex

from rung.core.errors import RungError
from rung.data.text.conll import Columns, Sentence, read_sentences
from rung.data.text.files import as_path
from rung.data.text.schemes import as_iob2, marks_entities
from rung.data.text.tokens import UNSPACED, WORD, normalise_unicode
from rung.settings import Settings

_CHUNK = regex.compile(r"\S+")
_WHOLE = (
    r"(?:https?://|www\.)\S*[\w/]|\w[\w.+-]*@\w[\w.-]*\w|[@#]\w+|\d+(?:[.,:/]\d+)+|(?:\p{L}\.){2,}"
)
_TOKEN = regex.compile(rf"{_WHOLE}|{WORD.pattern}", regex.V1)
_CLITIC = regex.compile(r"(?<=\w)(?:n['’]t|['’]\p{L}{1,2})$", regex.IGNORECASE)
_MIN_DOCUMENTS = 30

Offsets = list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class SplitText:
    """A text, and where its words lie in it."""

    text: str
    offsets: Offsets

    @classmethod
    def joined(cls, words: Sequence[str]) -> Self:
        """``words`` joined by spaces."""
        ends = accumulate(len(word) + 1 for word in words)
        offsets = [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]
        return cls(" ".join(words), offsets)

    @classmethod
    def raw(cls, text: str, marked: Container[str]) -> Self:
        """Split a raw text into words.

        ``marked`` are the training words that hold marks, such as "mr." and "n't", in lower
        case. They show how the training data was cut.
        """
        offsets: Offsets = []
        for chunk in _CHUNK.finditer(text):
            if chunk[0].lower() in marked and not UNSPACED.search(chunk[0]):
                offsets.append(chunk.span())
                continue
            for token in _TOKEN.finditer(text, *chunk.span()):
                start, end = token.span()
                ending = None if token[0].lower() in marked else _CLITIC.search(token[0])
                if ending and ending[0].lower().replace("’", "'") in marked:
                    offsets.append((start, start := start + ending.start()))
                offsets.append((start, end))
        return cls(text, offsets)

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets]


def read_tagged(
    source: Any, settings: Settings, known: Columns | None
) -> tuple[list[Sentence], Columns]:
    """Read tagged sentences from a file, or from ``(sentences, tags)`` as two lists of lists."""
    if (path := as_path(source)) is None:
        return _from_lists(source), known or Columns(2, 1)
    if len(settings.target) > 1:
        raise RungError("A tagger learns one column of tags. Give one --target.")
    sentences, columns = read_sentences(path, settings, next(iter(settings.target), None), known)
    if columns.tag is None:
        raise RungError(f"{path} has words, but no column of tags beside them.")
    return sentences, columns


def _from_lists(source: Any) -> list[Sentence]:
    try:
        pairs = [(list(w), [*map(str, t)]) for w, t in zip(*source, strict=True)]
        is_valid = isinstance(source, tuple) and not any(isinstance(w, str) for w in source[0])
    except (TypeError, ValueError):
        is_valid = False
    if not (is_valid and pairs and all(0 < len(w) == len(t) for w, t in pairs)):
        raise RungError(
            "Tagged sentences are a CoNLL file or, in Python, (X, y): lists of words, and for each "
            "a list of as many tags."
        )
    entities = marks_entities(tag for _, tags in pairs for tag in tags)
    return [
        Sentence(
            [normalise_unicode(str(word)) for word in words], as_iob2(tags) if entities else tags
        )
        for words, tags in pairs
    ]


def documents(parts: Sequence[Sequence[Sentence]]) -> np.ndarray | None:
    """A group for each sentence by its document, or ``None`` if no two share one.

    Sentences of one document share its names. A file of few documents is taken as loose.
    """
    groups: list[np.ndarray] = []
    for part in parts:
        codes = np.unique([sentence.document for sentence in part], return_inverse=True)[1]
        codes = codes if codes.max() + 1 >= _MIN_DOCUMENTS else np.arange(len(part))
        groups.append(codes + sum(map(len, groups)))
    whole = np.concatenate(groups)
    return None if len(np.unique(whole)) == len(whole) else whole
