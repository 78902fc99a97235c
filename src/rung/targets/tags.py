"""A tag for each word as a target: how it is scored, written and shown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.exhibits import Exhibit, Listing, Score, Scores
from rung.core.records import Finding, Role
from rung.core.values import object_array
from rung.data.text.conll import Sentence
from rung.data.text.schemes import OUTSIDE, marks_entities, spans_of
from rung.metrics import Metric, estimate
from rung.metrics.sequences import collector, quotient, set_metrics, share
from rung.settings import Settings
from rung.targets.structured import StructuredTarget
from rung.task import Examples, Raw

_MAX_SHOWN = 20


@dataclass(frozen=True)
class Tags(StructuredTarget):
    """The target of sequence tagging: IOB2 entities, or a tag for each word.

    Truth and predictions both hold ``words`` and ``tags``. A prediction adds its ``text`` and
    each word's ``offsets`` in it.
    """

    tags: tuple[str, ...]
    entities: bool

    @classmethod
    def fit(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        sentences = raw.content.sentences
        distinct = {tag for row in train for tag in sentences[row].tags}
        if len(distinct) < 2:
            raise RungError(
                f"Every training word has the tag {listing(distinct)}, so there is nothing to "
                "learn. If the tags are in another column, give its number with --target."
            )
        if len(distinct) > settings.max_classes:
            raise RungError(
                f"The words have {len(distinct):,} distinct tags, and the limit is "
                f"{settings.max_classes:,}. Give the number of the column of tags with --target, "
                "or raise the limit with --set max_classes=N."
            )
        target = cls(tuple(sorted(distinct)), False)
        if marks_entities(distinct):
            labels = sorted({tag[1:] for tag in distinct - {OUTSIDE}})
            target = cls((OUTSIDE, *(prefix + label for label in labels for prefix in "BI")), True)
        return target, target.encode(raw.examples(), sentences, settings)

    def encode(
        self, examples: Examples, annotations: Sequence[Sentence], settings: Settings
    ) -> Examples:
        truth = object_array({"words": row.words, "tags": row.tags} for row in annotations)
        notes = examples.notes
        if new := sorted({tag for row in truth for tag in row["tags"]} - set(self.tags)):
            message = f"Training has no word tagged {listing(new)}, so those are always wrong."
            notes += (Finding("input", "warning", "tags", message),)
        return replace(examples, truth=truth, notes=notes)

    def metrics(self) -> dict[str, Metric]:
        accuracy = share("accuracy", collector(_right_words, 2), quotient)
        if not self.entities:
            return {"accuracy": accuracy}
        others = set_metrics(_spans, _spans)
        f1 = replace(others.pop("f1"), name="entity_f1")
        return {f1.name: f1, **others, "accuracy": accuracy}

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        counts = [_right_words(*pair) for pair in zip(truth, predictions, strict=True)]
        return np.array([1 - right / max(size, 1) for right, size in counts], float), True

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        return {
            "prediction": pd.Series([self._markup(row) for row in predictions], dtype="str"),
            "tokens": pd.Series([row["words"] for row in predictions], dtype=object),
            "tags": pd.Series([row["tags"] for row in predictions], dtype=object),
            "spans": pd.Series([self._char_spans(row) for row in predictions], dtype=object),
        }

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": pd.Series([self._markup(row) for row in truth], dtype="str")})

    def roles(self) -> tuple[Role, ...]:
        names = self._labels() if self.entities else self.tags
        kind = "entities" if self.entities else "tags"
        return (Role("each word's tag", kind, listing(names, most=8)),)

    def _labels(self) -> tuple[str, ...]:
        return tuple(tag[2:] for tag in self.tags if tag[0] == "B")

    def _markup(self, row: Any) -> str:
        """The entities, as ``[Paris]LOC``, or every word with its tag."""
        if not self.entities:
            return " ".join(f"{w}/{t}" for w, t in zip(row["words"], row["tags"], strict=True))
        return ", ".join(f"[{' '.join(row['words'][a:b])}]{label}" for a, b, label in _spans(row))

    def _char_spans(self, row: Any) -> list[dict[str, Any]]:
        spans = _spans(row) if self.entities else _each_word(row)
        ends = ((row["offsets"][a][0], row["offsets"][b - 1][1], label) for a, b, label in spans)
        return [
            {"start": start, "end": end, "label": label, "text": row["text"][start:end]}
            for start, end, label in ends
        ]

    def exhibits(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
    ) -> Iterator[Exhibit]:
        """The F1 of each entity or tag, and a table of the commonest mistakes."""
        units = _spans if self.entities else _each_word
        counts = Counter(label for row in truth for _, _, label in units(row))
        scores = []
        for label, count in counts.most_common(_MAX_SHOWN):

            def of_label(row: Any, label: str = label) -> list[tuple[int, int, str]]:
                return [span for span in units(row) if span[2] == label]

            value = estimate(
                set_metrics(of_label, of_label)["f1"], truth, predictions, groups=groups
            )
            scores.append(Score(label or "entity", f"{count:,} in dev", value))
        if scores:
            yield Scores(
                f"Dev F1 of each {'entity' if self.entities else 'tag'}", tuple(scores), True
            )
        mistakes = Counter(
            mistake
            for pair in zip(truth, predictions, strict=True)
            for mistake in self._mistakes(*pair)
        )
        total = mistakes.total()
        rows = tuple((k, f"{n:,}", f"{n / total:.0%}") for k, n in mistakes.most_common(10))
        if rows:
            yield Listing("The commonest mistakes on dev", ("Mistake", "Times", "Share"), rows)

    def _mistakes(self, true: Any, predicted: Any) -> Iterator[str]:
        if not self.entities:
            pairs = zip(true["tags"], predicted["tags"], strict=True)
            yield from (f"{a} tagged as {b}" for a, b in pairs if a != b)
            return
        wanted, given = _spans(true), _spans(predicted)
        for span in wanted:
            touched = _overlaps(span, given)
            if not touched:
                yield f"{span[2]} missed"
            elif touched[0][:2] != span[:2]:
                yield f"{span[2]} with the wrong start or end"
            elif touched[0] != span:
                yield f"{span[2]} taken for {touched[0][2]}"
        yield from (
            f"{span[2]} where there is none" for span in given if not _overlaps(span, wanted)
        )


def _overlaps(span: tuple[int, int, str], others: Sequence[tuple[int, int, str]]) -> list[Any]:
    return [other for other in others if other[0] < span[1] and span[0] < other[1]]


def _spans(row: Any) -> list[tuple[int, int, str]]:
    return spans_of(row["tags"])


def _each_word(row: Any) -> list[tuple[int, int, str]]:
    return [(place, place + 1, tag) for place, tag in enumerate(row["tags"])]


def _right_words(true: Any, predicted: Any) -> tuple[int, int]:
    right = sum(a == b for a, b in zip(true["tags"], predicted["tags"], strict=True))
    return right, len(true["tags"])
