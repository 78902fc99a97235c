"""What a task must provide. Search, the ladder, the run folder and the report come with it.

A task is a class. ``read`` takes the user's files as they are. ``prepare`` learns what it must
from the training examples alone, and gives an instance: the state that a run stores.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeAlias, cast, runtime_checkable

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.data.intake import Intake
from rung.data.splits import Split
from rung.exhibits import Exhibition
from rung.graphs import Portable
from rung.jobs import Job, Status, Trained, Workshop
from rung.metrics import Decision, Metric
from rung.records import Confusion, Epoch, Finding, Head, Layer, Role, Shown
from rung.settings import Recipe, Settings
from rung.settings.text import Sampling
from rung.training.batches import Batches, ShuffledBatches, ordered_batches
from rung.training.runner import run_job
from rung.values import blended

if TYPE_CHECKING:
    from PIL.Image import Image

_EVALUATION_BATCH = 256


@dataclass(frozen=True, eq=False)
class Sources:
    """What the user handed over: paths or objects in memory, and perhaps their own module."""

    data: Any
    dev: Any = None
    test: Any = None
    module: nn.Module | None = None

    def parts(self) -> list[tuple[int, Any]]:
        """Each source with its code in ``Raw.given``."""
        return [(i, s) for i, s in enumerate((self.data, self.dev, self.test)) if s is not None]


@dataclass(frozen=True, eq=False)
class Raw:
    """The examples of all sources as read, with what the split must know: one entry an example.

    ``given`` is 0 for free, 1 for the user's dev and 2 for the user's test. ``digests`` is equal
    for identical inputs, or ``None`` where repeats mean nothing. ``content`` is the task's own.
    ``worth`` is the independent answers in one example: with many, fewer need be held out. A task
    that makes its examples from other things splits those first, and gives the ``split``.
    """

    content: Any
    usable: np.ndarray
    given: np.ndarray
    strata: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    digests: np.ndarray | None = None
    folds: int = 0
    worth: float = 1.0
    notes: tuple[Finding, ...] = ()
    split: Split | None = None


class Handover(Exception):
    """From ``read``: what has been read shows that the data is for the task of this name."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Examples ready for a network. ``inputs`` is the task's own; the rest has one entry each.

    ``errors`` explains the examples that could not be read. They keep their place.
    """

    inputs: Any
    ids: np.ndarray
    truth: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    kept: Mapping[str, pd.Series] = field(default_factory=dict)
    errors: Mapping[int, str] = field(default_factory=dict)
    notes: tuple[Finding, ...] = ()


def _longer(recipe: Recipe) -> dict[str, Any]:
    return {"epochs": math.ceil(3 * recipe.epochs)}


def _more_decay(recipe: Recipe) -> dict[str, Any]:
    return {"weight_decay": float(f"{max(3 * recipe.weight_decay, 0.05):.2g}")}


@dataclass(frozen=True)
class Probing:
    """The networks that a default diagnosis may train: as many as ``spare`` pays the price of.

    ``larger`` and ``steadier`` give the changes of a recipe that work against bias and variance.
    Unless it ``inspects``, the diagnosis looks into no network. Even the
    smallest step costs ``step_work`` multiply-adds.
    """

    spare: float = 0.0
    price: Callable[[Recipe], float] = lambda recipe: 1.0
    larger: Callable[[Recipe], dict[str, Any]] = _longer
    steadier: Callable[[Recipe], dict[str, Any]] = _more_decay
    inspects: bool = True
    step_work: float = 4e7


@dataclass(frozen=True)
class Plan:
    """The work of a search, fixed before it starts.

    Every candidate is tried on the first ``screening`` folds. The best then go on to the other
    folds, as many as ``allowance`` pays for at ``costs`` a network. Last, each refinement starts
    from the best network so far, and replaces the ensemble if dev confirms it. ``counts`` holds
    the settings that a budget came to: with them the same plan is made without the clock.
    ``curbs`` names the settings that hold the search well below the task's default. An example
    fills ``items`` places in a batch.
    """

    candidates: tuple[Recipe, ...]
    costs: tuple[float, ...]
    ensemble: int = 1
    screening: int = 1
    allowance: float = float("inf")
    refinements: tuple[Recipe, ...] = ()
    counts: Mapping[str, Any] = field(default_factory=dict)
    train_sample: int = 50_000
    probing: Probing = field(default_factory=Probing)
    curbs: tuple[str, ...] = ()
    items: float = 1.0

    def items_in(self, rows: np.ndarray) -> int:
        return max(round(self.items * len(rows)), 1)


@dataclass(frozen=True, eq=False)
class Member:
    """One network of the shipped model, and its share of the average.

    It never saw the fold ``fold``. After a refit, that and the history are its parent's.
    """

    name: str
    recipe: Recipe
    weight: float
    network: nn.Module
    seed: int = 0
    fold: int = 0
    history: tuple[Epoch, ...] = ()
    status: Status = "finished"


Ensemble = tuple[Member, ...]


@dataclass(frozen=True, eq=False)
class State:
    """A prepared task as JSON data, and any weights that all its networks share."""

    data: Any
    tensors: Mapping[str, torch.Tensor] = field(default_factory=dict)


class Answers(Protocol):
    """The output side of a task: how predictions are scored and written."""

    @property
    def heads(self) -> tuple[Head, ...]:
        """The classes and numbers that are predicted. Other kinds of answer have none."""

    def decided(self, decision: Decision) -> Self:
        """These answers with the calibration and thresholds that were fitted on dev."""

    def calibrated(self, predictions: np.ndarray) -> np.ndarray:
        """The networks' mean as it is shipped. Scores and frames take the result."""

    def metrics(self) -> dict[str, Metric]: ...

    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        """The named metric, or the customary one for these training labels."""

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        """Which examples can be scored."""

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Each example's loss, by which recipes are compared and averaged."""

    def confusion(
        self, truth: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Confusion, ...]: ...

    def frame(self, predictions: np.ndarray, coverage: float | None = None) -> pd.DataFrame:
        """The columns that ``predict`` writes, with conformal sets or intervals on request."""

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        """The true labels, in the user's spelling."""

    def roles(self) -> tuple[Role, ...]: ...


@runtime_checkable
class Structured(Protocol):
    """Answers without heads. ``rung.values`` describes their truth and predictions."""

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        """How wrong each example is, for slices and galleries, and whether that is a share."""


@runtime_checkable
class Thresholded(Protocol):
    """Answers without heads that rest on one threshold: that of their decision's first rule."""

    def thresholds(self, truth: np.ndarray, predictions: np.ndarray) -> Sequence[float]:
        """Those worth trying on these dev examples, from the best down."""

    def described(self, truth: np.ndarray, predictions: np.ndarray) -> str:
        """A sentence on what the threshold does to these dev examples."""


@runtime_checkable
class Writing(Protocol):
    """Answers that are also written in a format of their own field."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        """Of the destinations. An empty one means a folder."""

    def write(
        self, path: Path, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> None: ...


class Task(Protocol):
    name: ClassVar[str]

    @property
    def answers(self) -> Answers: ...

    @staticmethod
    def recognises(source: Any, settings: Settings) -> bool: ...

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw: ...

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        """Fit the preprocessing on the examples ``train``, and apply it to all."""

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self: ...

    def state(self) -> State:
        """All that ``restore`` needs, with neither the training data nor a download."""

    def roles(self) -> tuple[Role, ...]: ...

    def intake(self) -> Intake:
        """The kind of value that ``examples`` takes a list of."""

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        """New data, read as the training data was."""

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, workshop: Workshop
    ) -> Plan:
        """``seconds`` is what is left of the budget. Without one, the clock plays no part."""

    def network(self, recipe: Recipe) -> nn.Module:
        """A network of the recipe's shape, for stored weights to be loaded into."""

    def begin(self, examples: Examples, job: Job) -> nn.Module:
        """The job's network before its first step. It may draw from torch's global generator."""

    def train(
        self, examples: Examples, workshop: Workshop, jobs: Sequence[Job]
    ) -> Iterator[Trained]:
        """With its first two arguments bound, this is the task's trainer."""

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        """Each network's predictions for ``rows``."""

    def portable(self, model: Ensemble, decision: Decision) -> Portable:
        """The graphs that export writes, and how ``predict`` runs on them."""

    def attacked(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        """The model's predictions for ``rows`` after an FGSM step against the model itself."""

    def layers(self, network: nn.Module) -> tuple[Layer, ...]: ...

    def properties(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        """What a person would sort these examples by: floats, dates and categoricals, with gaps."""

    def vectors(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """float32 ``[rows, at most about 1,000]``, of about unit scale, in which near is alike."""

    def shown(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        """The examples as the report shows them."""

    def inspected(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        """An objective around ``network``, and ``rows`` as one plain batch for it, on the CPU."""


@runtime_checkable
class Tabular(Protocol):
    """A task whose properties are its inputs, so that examples can swap some of them."""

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
class Quick(Protocol):
    """A task on rows that answers a few of them without the cost of reading a table."""

    def row_reader(self) -> Callable[[Rows], tuple[Examples, Sequence[tuple[int, str]]]]:
        """As ``examples``, for rows that are plain (``data.plain``). Each note names its row."""

    def resident(self, model: Ensemble) -> Callable[[Examples], np.ndarray] | None:
        """As ``averaged``, with the networks kept ready, if they are of a kind that can be."""


@runtime_checkable
class Streaming(Protocol):
    """A task that can read new data of any length."""

    def parts(self, source: Any, keep: Sequence[str]) -> Iterator[Examples]:
        """Unlabelled ``examples``, in order, in one or more parts that each fit in memory."""


@runtime_checkable
class Augmenting(Protocol):
    """A task that can vary its training examples. Each method gives changes of settings."""

    def more_augmentation(self, recipe: Recipe) -> dict[str, Any]: ...

    def imitation(self, examples: Examples, train: np.ndarray, dev: np.ndarray) -> dict[str, Any]:
        """Those that make the examples ``train`` look more like ``dev``."""


@runtime_checkable
class Advising(Protocol):
    """A task that can tell what makes dev differ from training."""

    def against_mismatch(self, examples: Examples, split: Split) -> str | None:
        """A remedy, as a clause that starts with a verb."""


@runtime_checkable
class Caching(Protocol):
    """A task that keeps some of a prediction's work with the examples that it trained on."""

    def uncached(self, examples: Examples) -> Examples: ...


@runtime_checkable
class Rivalled(Protocol):
    """A task that knows the cheap models of its own field."""

    def rivals(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """By name, the predictions for ``rows`` of models that learn from ``train``."""


@runtime_checkable
class Exhibiting(Protocol):
    """A task with figures or findings of its own."""

    def exhibition(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> Exhibition:
        """Of the dev examples ``rows``, for which the model has made ``predictions``."""


@runtime_checkable
class Deciding(Protocol):
    """A task whose pictures and figures depend on what was decided on dev."""

    def decided(self, decision: Decision) -> Self: ...


@runtime_checkable
class Drawing(Protocol):
    """A task whose answers are drawn onto their images."""

    def drawn(self, examples: Examples, row: int, prediction: Any, side: int | None) -> "Image":
        """At the image's own size, or no larger than ``side``. Any truth is shown as well."""


Samples: TypeAlias = list[str] | pd.DataFrame | np.ndarray
"""Texts, a table's rows, or uint8 images ``[n, height, width]`` with any colours last."""


@runtime_checkable
class Generating(Protocol):
    """A task whose model draws new examples."""

    def generate(self, model: Ensemble, sampling: Sampling, device: str) -> Samples: ...


@runtime_checkable
class Scaled(Protocol):
    """A task whose scores compare only between runs that agree in all of ``scale``."""

    @property
    def scale(self) -> dict[str, Any]: ...


@runtime_checkable
class Publishing(Protocol):
    """A task whose model is also stored in a format that other programs read."""

    def files(self, model: Ensemble) -> dict[str, bytes]: ...


def first_network(task: "Task | Trainable", examples: Examples, job: Job) -> nn.Module:
    if job.initial is not None:
        return deepcopy(job.initial)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(job.seed)
        return task.begin(examples, job)


def decided(task: Task, decision: Decision) -> Task:
    return cast(Task, task.decided(decision)) if isinstance(task, Deciding) else task


def averaged(
    task: Task, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
) -> np.ndarray:
    """The shipped model's predictions. Scores and ``predict`` both come from here."""
    each = task.predict([member.network for member in model], examples, rows, device)
    return blended([member.weight for member in model], each)


class Trainable(Protocol):
    """What the general loop needs of a task."""

    def begin(self, examples: Examples, job: Job) -> nn.Module: ...

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module: ...

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Any:
        """The examples ``rows`` on the device, augmented by ``recipe`` if there is one."""


@runtime_checkable
class Ragged(Protocol):
    """A task for the loop whose examples differ in length, and so deals its own batches."""

    def batches(self, examples: Examples, job: Job, device: str) -> Batches: ...

    def watched(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        """Every one of ``rows`` once, for the loss curve."""


def loop_parts(
    task: Trainable, examples: Examples, job: Job, device: str
) -> tuple[nn.Module, nn.Module, Batches]:
    """A job's network, objective and batches."""
    network = first_network(task, examples, job)
    if isinstance(task, Ragged):
        batches = task.batches(examples, job, device)
    else:
        load = partial(task.batch, examples, job.recipe, device)
        batches = ShuffledBatches(job.rows, job.recipe.batch_size, job.seed, load)
    return network, task.objective(network, job.recipe), batches


def loop_trainer(
    task: Trainable, examples: Examples, workshop: Workshop, jobs: Sequence[Job]
) -> Iterator[Trained]:
    """Train through the general loop, job after job."""
    plain = partial(task.batch, examples, None, workshop.device)
    for job in jobs:
        if workshop.halts():
            return
        network, objective, batches = loop_parts(task, examples, job, workshop.device)
        watched = partial(ordered_batches, job.watch, _EVALUATION_BATCH, plain)
        if isinstance(task, Ragged):
            watched = partial(task.watched, examples, job.watch, workshop.device)
        yield run_job(job, network, objective, batches, watched, workshop)
