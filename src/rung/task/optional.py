"""What a task may also provide. The pipelines ask with ``isinstance``, and nothing is declared."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, cast, runtime_checkable

import numpy as np
import pandas as pd

from rung.core.exhibits import TaskFigures
from rung.core.records import Finding
from rung.data.splits import Split
from rung.metrics import Decision
from rung.settings import Recipe
from rung.settings.text import Sampling
from rung.task.examples import Examples
from rung.task.model import Ensemble
from rung.task.protocol import Task

if TYPE_CHECKING:
    from PIL.Image import Image


@runtime_checkable
class Tabular(Protocol):
    """A task whose metadata columns are its inputs, so that examples can swap some of them."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    def mixed(
        self, examples: Examples, rows: np.ndarray, donors: np.ndarray, mask: np.ndarray
    ) -> Examples:
        """``rows``, with the columns marked in ``mask`` taken from ``donors``."""

    def with_background(self, examples: Examples) -> tuple[Examples, np.ndarray]:
        """``examples`` followed by a few like those of training, and the rows of those few."""


Rows: TypeAlias = Sequence[Mapping[str, Any]]


@runtime_checkable
class FastPredictor(Protocol):
    """A task on rows that answers a few of them without the cost of reading a table."""

    def row_reader(self) -> Callable[[Rows], tuple[Examples, Sequence[tuple[int, str]]]]:
        """A reader like ``examples``, for plain rows (``data.plain``). Each note names its row."""

    def resident(self, model: Ensemble) -> Callable[[Examples], np.ndarray] | None:
        """A predictor like ``predict_ensemble`` with the networks kept ready, if they can be."""


@runtime_checkable
class CanStream(Protocol):
    """A task that can read new data of any length."""

    def parts(self, source: Any, keep: Sequence[str]) -> Iterator[Examples]:
        """Unlabelled ``examples``, in order, in one or more parts that each fit in memory."""


@runtime_checkable
class HasAugmentation(Protocol):
    """A task with data augmentation. Each method gives changes of settings."""

    def more_augmentation(self, recipe: Recipe) -> dict[str, Any]: ...

    def match_augmentation(
        self, examples: Examples, train: np.ndarray, dev: np.ndarray
    ) -> dict[str, Any]:
        """The augmentation that makes the examples ``train`` look more like ``dev``."""


@runtime_checkable
class HasMismatchAdvice(Protocol):
    """A task that can tell what makes dev differ from training."""

    def against_mismatch(self, examples: Examples, split: Split) -> str | None:
        """A remedy, as a clause that starts with a verb."""


@runtime_checkable
class CanOverfit(Protocol):
    """A task with one model, which is none the worse for a gap between train and dev."""

    def variance_advice(self) -> str:
        """The only remedy, as a clause that starts with a verb."""


@runtime_checkable
class RewordsFindings(Protocol):
    """A task whose examples or groups are not what its user would count."""

    def reworded(self, finding: Finding, examples: Examples, split: Split) -> Finding: ...


@runtime_checkable
class HasCache(Protocol):
    """A task that caches features with its training examples, which ``uncached`` drops."""

    def uncached(self, examples: Examples) -> Examples: ...


@runtime_checkable
class HasBaselines(Protocol):
    """A task that has the usual baselines of its field."""

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """By name, the predictions for ``rows`` of models that learn from ``train``."""


@runtime_checkable
class HasFigures(Protocol):
    """A task with figures or findings of its own."""

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        """The figures for the dev examples ``rows``, of which these are the ``predictions``."""


@runtime_checkable
class UsesDecision(Protocol):
    """A task whose pictures and figures depend on the thresholds that were fitted on dev."""

    def decided(self, decision: Decision) -> Self: ...


@runtime_checkable
class DrawsPredictions(Protocol):
    """A task whose predictions are drawn onto their images."""

    def drawn(self, examples: Examples, row: int, prediction: Any, side: int | None) -> "Image":
        """The image with its prediction and any truth, at its own size or within ``side``."""


Samples: TypeAlias = list[str] | pd.DataFrame | np.ndarray
"""Texts, a table's rows, or uint8 images ``[n, height, width]`` with any colours last."""


@runtime_checkable
class CanGenerate(Protocol):
    """A task whose model samples new examples."""

    def generate(self, model: Ensemble, sampling: Sampling, device: str) -> Samples: ...


@runtime_checkable
class HasComparabilityKey(Protocol):
    """A task whose scores compare only between runs that agree in all of ``scale``."""

    @property
    def scale(self) -> dict[str, Any]: ...


@runtime_checkable
class HasModelFiles(Protocol):
    """A task whose model is also stored in a format that other programs read."""

    def files(self, model: Ensemble) -> dict[str, bytes]: ...


def decided(task: Task, decision: Decision) -> Task:
    """The task with the calibration and thresholds of ``decision``, if it has a use for them."""
    return cast(Task, task.decided(decision)) if isinstance(task, UsesDecision) else task
