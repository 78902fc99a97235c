"""``rung suggest``: which examples of a pool to label next, and why."""

import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.data.label_file import CHOSEN, ID, IN_MEMORY, LABEL, RANDOM, SOURCE, SPLIT, LabelFile
from rung.data.reading import level_key
from rung.data.table import find_column
from rung.run.folder import MEASURED
from rung.search import active_learning
from rung.search.active_learning import CANDIDATES, MAX_CLUSTERED
from rung.search.domain_classifier import fit_domain_classifier
from rung.targets.structured import SelfSupervised
from rung.task import Examples
from rung.workflows.predict.embeddings import embed, is_embeddable
from rung.workflows.predict.inference import Predictor, readable_rows
from rung.workflows.train import fingerprint
from rung.workflows.train.measurement import sample
from rung.workflows.train.pipeline import place

REASON = "reason"
_FEW_LABELS, _FEW_LABELS_A_CLASS = 50, 2
_MAX_REFERENCE, _LIKE_SHARE = 2_000, 0.2
_TEST = re.compile(r"\s*(.+?)\s*(>=|<=|=|>|<)\s*(.+?)\s*")
_ORDERS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}


@dataclass(frozen=True, eq=False)
class Pool:
    """The ``examples`` of ``source``, as the run's ``predictor`` reads them."""

    predictor: Predictor
    source: Any
    examples: Examples

    @classmethod
    def read(cls, predictor: Predictor, source: Any) -> "Pool":
        """Read a pool. A table's input columns are kept as they are, for whoever labels it."""
        if isinstance(predictor.task.target, SelfSupervised) or predictor.task.extras.dependent:
            raise RungError(f"A run of the task {predictor.task.name} learns from no labels.")
        task = predictor.task
        columns = [column.name for column in task.input.spec().columns]
        with suppress(RungError):  # A list or a folder of texts has no columns.
            return cls(predictor, source, task.examples(source, labelled=False, keep=columns))
        return cls(predictor, source, task.examples(source, labelled=False))

    @property
    def place(self) -> str:
        return place(self.source) or IN_MEMORY

    def unlabelled(self) -> np.ndarray:
        """The readable rows that have no label, in the source or in the run's file of labels."""
        task, ids, known = self.predictor.task, self.examples.ids.astype(str), list[str]()
        with suppress(RungError):  # A source with no labels at all is refused as a labelled one.
            labelled = task.examples(self.source, labelled=True)
            assert labelled.truth is not None
            known += labelled.ids[task.target.labelled(labelled.truth)].astype(str).tolist()
        if (path := self.predictor.settings.labels) and Path(path).exists():
            names = [role.name for role in task.target.roles()]
            given = LabelFile.read(path, names, self.predictor.stored.manifest.data).rows
            own = self.place == self.predictor.stored.manifest.data
            known += given[ID][given[SOURCE] == ("" if own else self.place)].tolist()
        rows = readable_rows(self.examples)
        return rows[~np.isin(ids[rows], known)]

    def embeddings(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        predictor = self.predictor
        if not is_embeddable(predictor.task):
            return predictor.task.input.embed(examples, rows)
        vectors = embed(predictor.task, predictor.model, examples, rows, predictor.device)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

    def where(self, rows: np.ndarray, tests: Sequence[str]) -> np.ndarray:
        """Those of ``rows`` that meet all the tests, such as ``age<25`` or ``city=Lima``."""
        for test in tests:
            if not (match := _TEST.fullmatch(test)):
                raise RungError(
                    f"--where takes a test such as 'age<25' or 'city=Lima', not {test!r}."
                )
            properties = self.predictor.task.input.metadata(self.examples, rows)
            column = properties[find_column(match[1], properties.columns, "the pool")]
            rows = rows[_holds(column, match[2], match[3])]
        return rows

    def like(self, rows: np.ndarray, source: Any, count: int, seed: int) -> np.ndarray:
        """Those of ``rows`` that are most like the examples of ``source``."""
        others = self.predictor.task.examples(source, labelled=False)
        reference = self.embeddings(others, sample(readable_rows(others), _MAX_REFERENCE, seed))
        rows = sample(rows, MAX_CLUSTERED, seed)
        scale = np.sqrt(reference.shape[1] / np.square(reference).sum(axis=1).mean().clip(1e-12))
        candidates = scale * self.embeddings(self.examples, rows)
        odds = fit_domain_classifier(candidates, scale * reference, "balanced")(candidates)
        return np.sort(rows[np.argsort(-odds)[: max(count, round(_LIKE_SHARE * len(rows)))]])

    def choose(self, rows: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, str]:
        """``count`` of the ``rows``, and why."""
        uncertainty = None if self._has_few_labels() else self._uncertainty(rows)
        if uncertainty is None:
            rows, reason = sample(rows, MAX_CLUSTERED, seed), "typical of a cluster"
        else:
            rows = np.sort(rows[np.argsort(-uncertainty, kind="stable")[: CANDIDATES * count]])
            reason = "uncertain, and unlike the others"
        centres = active_learning.cluster_centres(self.embeddings(self.examples, rows), count, seed)
        return rows[centres], reason

    def _has_few_labels(self) -> bool:
        classes = max((len(head.classes) for head in self.predictor.task.target.heads), default=0)
        marks = self.predictor.stored.arrays(MEASURED)[fingerprint.PART]
        labelled = int(fingerprint.SplitFingerprint.restored(marks).trained[0])
        return labelled < max(_FEW_LABELS, _FEW_LABELS_A_CLASS * classes)

    def _uncertainty(self, rows: np.ndarray) -> np.ndarray | None:
        """Each row's uncertainty: its margin between classes, or the members' disagreement."""
        predictor, heads = self.predictor, self.predictor.task.target.heads
        if any(head.classes for head in heads):
            return -active_learning.margins(heads, predictor.values(self.examples, rows))
        if not heads or len(predictor.model) < 2:
            return None
        networks = [member.network for member in predictor.model]
        each = np.stack(
            [*predictor.task.model.predict(networks, self.examples, rows, predictor.device)]
        )
        return (each.std(axis=0) / each.std(axis=(0, 1)).clip(1e-12)).mean(axis=1)

    def table(
        self, rows: np.ndarray, reasons: Sequence[str], splits: Sequence[str]
    ) -> pd.DataFrame:
        """The sheet to fill in: each example's id and content, the guess, and an empty label."""
        predictor, examples, task = self.predictor, self.examples, self.predictor.task
        shown = {name: cells.to_numpy()[rows] for name, cells in examples.kept.items()}
        if task.input.spec().kind == "text" and not shown:
            name = next((column.name for column in task.input.spec().columns), "text")
            shown = {name: np.array([text.value for text in task.input.preview(examples, rows)])}
        guesses = predictor.answers.frame(predictor.values(examples, rows))
        guesses = guesses.loc[:, ~guesses.columns.str.contains(r"(?:^|\.)probability_")]
        names = [role.name for role in task.target.roles()]
        own = {ID: examples.ids[rows], **dict.fromkeys(names if names[1:] else [LABEL], "")}
        rest = {REASON: reasons, SPLIT: splits, SOURCE: self.place}
        shown = {
            name if name not in {*own, *rest} else f"{name} (input)": v for name, v in shown.items()
        }
        return pd.DataFrame(own | shown | dict(guesses.items()) | rest)


def suggest(
    pool: Pool, count: int, held_out: float, where: Sequence[str], like: Any, seed: int
) -> pd.DataFrame:
    """``count`` unlabelled examples of the pool. The share ``held_out`` of them is drawn at random.

    Those are for dev and test, since chosen examples are harder than most.
    """
    rows, rng = pool.unlabelled(), np.random.default_rng(seed)
    if not len(rows):
        raise RungError("Every example of the pool has a label, or cannot be read.")
    drawn = rng.permutation(rows)[: round(held_out * min(count, len(rows)))]
    rows, wanted = pool.where(np.setdiff1d(rows, drawn), where), count - len(drawn)
    if where and not len(rows):
        raise RungError(f"No unlabelled example of the pool has {' and '.join(where)}.")
    chosen, reason = rows[:0], ""
    if wanted := min(wanted, len(rows)):
        rows = rows if like is None else pool.like(rows, like, wanted, seed)
        chosen, reason = pool.choose(rows, wanted, seed)
        reason = "; ".join([reason, *where, *(() if like is None else ["like the given examples"])])
    sizes, order = [len(chosen), len(drawn)], rng.permutation(len(chosen) + len(drawn))
    reasons = np.repeat([reason, "random, for dev and test"], sizes)[order].tolist()
    splits = np.repeat([CHOSEN, RANDOM], sizes)[order].tolist()
    return pool.table(np.append(chosen, drawn)[order], reasons, splits)


def _holds(column: pd.Series, sign: str, value: str) -> np.ndarray:
    if column.dtype.kind not in "fM":
        if sign != "=":
            raise RungError(f"{column.name!r} holds categories, so --where takes only = for it.")
        return (column.astype(object).map(level_key) == level_key(value)).to_numpy(bool)
    try:
        bound = pd.Timestamp(value) if column.dtype.kind == "M" else float(value)
    except ValueError:
        raise RungError(f"--where cannot compare {column.name!r} with {value!r}.") from None
    return _ORDERS[sign](column, bound).to_numpy(bool)
