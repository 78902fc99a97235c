"""An A/B test: which arm answers a caller, and what the feedback says of the two.

A caller stays with one arm, so a caller's examples are not independent of each other. Each counts
once, by the first label that came.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from rung.core.errors import RungError
from rung.core.records import Estimate
from rung.data.input_spec import InputSpec
from rung.diagnosis.example_errors import example_errors
from rung.metrics.catalogue import resolve
from rung.metrics.sequential import MIN_VALUES, confidence_sequence
from rung.serving.labels import scorable
from rung.serving.log import Reader
from rung.serving.model import Model

ARMS = ("A", "B")
_OF_PROBABILITIES = ("auc", "average_precision", "log_loss")
_SQUARED = ("rmse", "r2")


@dataclass(frozen=True)
class Arm:
    """One side of an A/B test.

    ``error`` is the mean over ``callers``. It has no interval while they are too few.
    """

    arm: str
    run: str
    callers: int
    error: Estimate | None


@dataclass(frozen=True)
class AbVerdict:
    """The result of an A/B test so far.

    ``difference`` is B's error less A's. ``winner`` is ``A``, ``B``, or not yet known.
    """

    split: float
    measure: str
    arms: tuple[Arm, ...]
    difference: Estimate | None
    winner: str | None
    message: str


@dataclass(frozen=True, eq=False)
class AbTest:
    """An A/B test of two runs.

    ``split`` is B's share. Raising it moves callers from A to B, and none the other way.
    """

    models: Sequence[Model]
    split: float

    def __post_init__(self) -> None:
        first, second = self.models
        alike = first.kind.input_spec.shape == second.kind.input_spec.shape
        if first.purpose != second.purpose or not alike:
            raise RungError(
                f"An A/B test takes two runs for the same job, and {first.path} is of "
                f"{first.purpose}, while {second.path} is of {second.purpose}"
                f"{'' if alike else ' with inputs of another shape'}."
            )

    @cached_property
    def _salt(self) -> bytes:
        return "-".join(model.mark for model in self.models).encode()

    @cached_property
    def mark(self) -> str:
        """The test's id in the log.

        Another split is another test: the arms would mix different times in different shares.
        """
        return f"{self._salt.decode()}@{self.split!r}"

    @property
    def input_spec(self) -> InputSpec:
        """The inputs that the test takes.

        A row has the columns of both, so that what is refused does not depend on the arm.
        """
        first, second = (model.kind.input_spec for model in self.models)
        if first.kind != "row":
            return first
        columns = {column.name: column for column in (*first.columns, *second.columns)}
        levels = {**second.levels, **first.levels}
        return replace(first, columns=tuple(columns.values()), levels=levels)

    def arm(self, caller: str) -> int:
        """The arm that answers ``caller``: 0 or 1, and always the same."""
        digest = blake2b(caller.encode(), digest_size=8, key=self._salt).digest()
        return int(int.from_bytes(digest) < self.split * 2**64)

    def verdict(self, log: Reader) -> AbVerdict:
        """Compare the arms on the log's feedback, with intervals that hold at every look."""
        labelled = list(log.of_test(self.mark))
        sides, measure = [], ""
        for arm, model in zip(ARMS, self.models, strict=True):
            _, truth, values = scorable(model, [entry for entry in labelled if entry.arm == arm])
            measure, errors = self._errors(model, truth, values)
            sides.append(errors[np.isfinite(errors)])
        *means, difference = confidence_sequence(*sides) or (None, None, None)
        arms = tuple(
            Arm(arm, str(model.path), len(errors), mean and _at_least_zero(mean))
            for arm, model, errors, mean in zip(ARMS, self.models, sides, means, strict=True)
        )
        winner, message = _winner(arms, difference, measure)
        return AbVerdict(self.split, measure, arms, difference, winner, message)

    def _errors(
        self, model: Model, truth: np.ndarray, values: np.ndarray
    ) -> tuple[str, np.ndarray]:
        """Each example's own error, of the sort that A's metric is made of."""
        answers, none = model.answers, np.empty(0)
        if model.labelling is None or not model.labelling.independent:
            raise RungError(
                "These runs have no error for a single example, so feedback cannot pick a winner. "
                "Use rung compare."
            )
        if not answers.heads:
            return "error an example", answers.errors(truth, values)[0] if len(truth) else none
        metric = answers.metric(self.models[0].predictor.stored.summary.metric, none)
        plain = resolve(metric.name, answers.heads)[0]
        losses = example_errors(answers.heads, metric, truth, values) if len(truth) else None
        errors = losses.errors if losses else none
        if plain in _OF_PROBABILITIES:
            return "log loss", losses.badness if losses and losses.badness is not None else none
        if plain in _SQUARED:
            return "squared error", errors**2
        return (
            "share of wrong classes" if metric.share and plain != "mape" else "absolute error",
            errors,
        )


def _at_least_zero(error: Estimate) -> Estimate:
    return replace(error, low=max(error.low, 0.0))


def _winner(arms: Sequence[Arm], gap: Estimate | None, measure: str) -> tuple[str | None, str]:
    counts = f"{arms[0].callers:,} callers of A and {arms[1].callers:,} of B have given feedback"
    if gap is None:
        return None, f"{counts}. A comparison takes {MIN_VALUES} of each, and errors that vary."
    figures = f"B's {measure} less A's is {gap.value:.3g} ({gap.low:.3g} to {gap.high:.3g})"
    if gap.low <= 0 <= gap.high:
        return None, f"No winner yet: {figures}. {counts}."
    best = arms[gap.high < 0]
    return best.arm, f"{best.arm} is better ({best.run}): {figures}. {counts}."
