"""The shipped model's predictions on each rung, their scores, and its latency and size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter

import numpy as np

from rung import metrics
from rung.core.records import Estimate
from rung.diagnosis.ladder import Measured
from rung.search.rounds import Outcome
from rung.task import Ensemble, Examples, FittedTask, Member, Target, predict_ensemble
from rung.training.weights import tensors_of
from rung.workflows.train.preparation import Prepared

_DESCRIBED_CELLS, _MIN_DESCRIBED = 8_000_000, 2_000
_TIMINGS = 15


@dataclass(frozen=True, eq=False)
class FinalModel:
    """A model trained on the ``rows`` of all rungs, with the preprocessing that goes with it."""

    task: FittedTask
    examples: Examples
    model: Ensemble
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model and, for each rung, its ``rows`` and their uncalibrated predictions.

    It is the model that is shipped, unless there is a ``final`` one.
    """

    prepared: Prepared
    model: Ensemble
    device: str
    rows: dict[str, np.ndarray]
    raw: dict[str, np.ndarray]
    refitted: bool
    final: FinalModel | None = None
    final_failed: bool = False

    @property
    def lead(self) -> Member:
        """The network that stands for the model in the probes."""
        return max(self.model, key=lambda member: member.weight)

    def measured(self, answers: Target) -> dict[str, Measured]:
        """Each rung's labels and predictions, calibrated by ``answers``."""
        examples = self.prepared.examples
        return {
            name: measured_on(name, examples, rows, answers.calibrated(self.raw[name]))
            for name, rows in self.rows.items()
        }

    def predict(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return predict_ensemble(self.prepared.task, self.model, examples, rows, self.device)


def measured_on(name: str, examples: Examples, rows: np.ndarray, values: np.ndarray) -> Measured:
    """The predictions ``values`` for ``rows``, with those rows' labels, weights, groups and ids."""
    sides = (examples.truth, examples.weights, examples.groups, examples.ids)
    truth, weights, groups, ids = (None if array is None else array[rows] for array in sides)
    return Measured(name, truth, values, weights, groups, ids)


def sample(rows: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most ``most`` of ``rows``, drawn at random."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def metadata_rows(task: FittedTask, count: int, seed: int) -> np.ndarray:
    """Which of so many examples have their properties looked at: all, unless that is very many."""
    most = max(_DESCRIBED_CELLS // max(len(task.input.roles()), 1), _MIN_DESCRIBED)
    return sample(np.arange(count), most, seed)


def measure(
    prepared: Prepared, outcome: Outcome, refit: Ensemble | None, train_sample: int, device: str
) -> Fitted:
    """Predict each rung with the model that the search has chosen.

    A refitted model is measured on test alone. The other rungs are its parent's.
    """
    split, task, examples = outcome.split, prepared.task, prepared.examples
    train = split.dev if split.folds else sample(split.train, train_sample, prepared.settings.seed)
    parts = {"train": train, "train-dev": split.train_dev, "dev": split.dev, "test": split.test}
    rows = {name: part for name, part in parts.items() if len(part)}
    model, raw = refit or outcome.model, {}
    for name, part in rows.items():
        scored = model if name == "test" else outcome.model
        raw[name] = (
            outcome.dev if name == "dev" else predict_ensemble(task, scored, examples, part, device)
        )
    return Fitted(replace(prepared, split=split), model, device, rows, raw, refit is not None)


def score(answers: Target, metric: str, on: Measured, seed: int) -> dict[str, Estimate]:
    """Every metric's score on one rung, with its interval. ``metric`` comes first."""
    named = all_metrics(answers, metric)
    return metrics.scores(named, on.truth, on.predictions, on.weights, on.groups, seed)


def all_metrics(answers: Target, first: str) -> dict[str, metrics.Metric]:
    """The target's metrics by name, starting with ``first``."""
    return {first: answers.metric(first, np.empty(0))} | answers.metrics()


def adversarial_scores(
    fitted: Fitted, answers: Target, measured: Mapping[str, Measured]
) -> dict[str, Estimate]:
    """Scores on the last rung under an FGSM attack.

    There are none unless the recipe asks for it and the model never saw that rung.
    """
    prepared, on = fitted.prepared, list(measured.values())[-1]
    seen = on.name != "test" and (prepared.split.folds or fitted.refitted)
    attack = prepared.task.extras.predict_adversarial
    if seen or not (attack and fitted.lead.recipe.adversarial):
        return {}
    raw = attack(fitted.model, prepared.examples, fitted.rows[on.name], fitted.device)
    on, metric = replace(on, predictions=answers.calibrated(raw)), prepared.metric.name
    scores = score(answers, metric, on, prepared.settings.seed)
    return {f"adversarial_{name}": scores[name] for name in (metric, "accuracy") if name in scores}


def latency_ms(fitted: Fitted) -> float:
    """The median time to predict one example that has been read."""
    task, examples, seconds = fitted.prepared.task, fitted.prepared.examples, []
    examples = task.input.uncached(examples)
    for row in np.resize(fitted.rows["dev"], _TIMINGS):
        began = perf_counter()
        fitted.predict(examples, np.array([row]))
        seconds.append(perf_counter() - began)
    return 1000 * median(seconds)


def size_mb(fitted: Fitted) -> float:
    """The size of the model's tensors, in megabytes."""
    parts = [fitted.prepared.task.state().tensors, *(tensors_of(m.network) for m in fitted.model)]
    return sum(tensor.nbytes for part in parts for tensor in part.values()) / 1e6
