"""What every task provides, in the order in which a run asks for it."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
from torch import nn

from rung.core.graphs import ExportSpec
from rung.core.records import Layer, Role, Shown
from rung.core.values import weighted_mean
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.metrics import Decision
from rung.settings import Recipe, Settings
from rung.task.answers import Answers
from rung.task.examples import Examples, Raw, Sources
from rung.task.model import Ensemble, Plan, State
from rung.training.jobs import Job, TrainContext, TrainResult


class Task(Protocol):
    """One kind of learning problem, from reading its files to exporting its model.

    The class reads. An instance is the preprocessing that was fitted on the training examples,
    without the networks. ``name`` is what ``--task`` takes. ``rows`` are always positions in
    ``examples``.
    """

    name: ClassVar[str]

    # Reading

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        """The user's files as they are. Nothing is fitted yet, since there is no split."""

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        """Fit the preprocessing on the examples ``train``, and apply it to all."""

    @property
    def answers(self) -> Answers:
        """How predictions are scored and written."""

    def roles(self) -> tuple[Role, ...]:
        """How each input was understood, for the user to check."""

    # Training

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        """Plan the hyperparameter search.

        ``seconds`` is what is left of the budget. Without one, the clock plays no part.
        """

    def network(self, recipe: Recipe) -> nn.Module:
        """A network of the recipe's shape, for stored weights to be loaded into."""

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        """The job's network before its first step. It may draw from torch's global generator."""

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        """Train the jobs. With its first two arguments bound, this is the task's trainer."""

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        """Each network's predictions for ``rows``."""

    # Diagnosis

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        """The model's predictions for ``rows`` after an FGSM step against the model itself."""

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        """The network's summary, as ``nets.summary.summarise`` gives it."""

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        """Columns to slice the examples by: floats, dates and categoricals, with missing values."""

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """Embed the examples, for nearest neighbours and near duplicates.

        float32 ``[rows, at most about 1,000]``, of about unit scale, in which near is alike.
        """

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        """The examples as the report shows them."""

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        """An objective around ``network``, and ``rows`` as one plain batch for it, on the CPU."""

    # The stored run

    def state(self) -> State:
        """All that ``restore`` needs, with neither the training data nor a download."""

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        """Rebuild the task from ``state``. ``module`` is the user's own network, if given again."""

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        """New data, read as the training data was."""

    def input_spec(self) -> InputSpec:
        """The kind of value that the server hands ``examples`` a list of."""

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        """The graphs that export writes, and how ``predict`` runs on them."""


def predict_ensemble(
    task: Task, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
) -> np.ndarray:
    """The ensemble's weighted mean prediction. Scores and ``predict`` both come from here."""
    predictions = task.predict([member.network for member in model], examples, rows, device)
    return weighted_mean([member.weight for member in model], predictions)
