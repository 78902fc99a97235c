"""Entities as tags. IOB1, IOB2, BIOES, BILOU and BMES are all read, and IOB2 is kept."""

import re
from collections.abc import Iterable, Sequence

OUTSIDE = "O"
_TAG = re.compile(r"([BIMESLU])(?:[-_](.+))?|(.+)-([BIMESLU])")  # B-PER, or PER-B

Span = tuple[int, int, str]
"""An entity's first word, the word after its last, and its label."""


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether the tags are those of an entity scheme, such as ``B-PER``."""
    distinct = set(tags) - {OUTSIDE, ""}
    begins = any(tag[0] in "BI" or len(tag) > 1 for tag in distinct)
    return all(map(_TAG.fullmatch, distinct)) and begins


def spans_of(tags: Sequence[str]) -> list[Span]:
    """The entities in a sentence's tags.

    As the CoNLL scorer reads them: an inside tag that continues nothing begins an entity.
    """
    spans: list[Span] = []
    open_label = None
    for place, tag in enumerate(tags):
        if (match := _TAG.fullmatch(tag)) is None:
            open_label = None
            continue
        prefix, label = match[1] or match[4], match[2] or match[3] or ""
        if prefix in "IMEL" and label == open_label:
            spans[-1] = (spans[-1][0], place + 1, label)
        else:
            spans.append((place, place + 1, label))
        open_label = label if prefix in "BIM" else None
    return spans


def as_iob2(tags: Sequence[str]) -> list[str]:
    """A sentence's tags, from any scheme, as IOB2."""
    result = [OUTSIDE] * len(tags)
    for start, end, label in spans_of(tags):
        suffix = f"-{label}" if label else ""
        result[start:end] = ["B" + suffix] + ["I" + suffix] * (end - start - 1)
    return result


def may_follow(before: str | None, tag: str) -> bool:
    """Whether IOB2 allows ``tag`` after ``before``, or at the start if that is None."""
    return tag[0] != "I" or (before is not None and before != OUTSIDE and before[1:] == tag[1:])
