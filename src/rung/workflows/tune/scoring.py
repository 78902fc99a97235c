"""Training a study's recipes, and scoring them on held-out examples. Test is never touched."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rung.core.values import all_finite
from rung.diagnosis.requirements import COSTS, Requirement, parse_requirements
from rung.search.rounds import job_seed, loss_on
from rung.search.tuning.design import Design
from rung.settings import Recipe
from rung.task import Ensemble, Member
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.workflows.train.calibration import fit_calibration
from rung.workflows.train.measurement import Fitted, latency_ms, size_mb
from rung.workflows.train.preparation import Prepared

DIVERGED = (math.inf, math.inf, math.inf)
_LATENCY_MARGIN = 1.25  # The final run is timed again, and must pass too.
_MIN_MISS, _UNDEFINED = 1e-9, 1e6


@dataclass(frozen=True, eq=False)
class Scorer:
    """Trains recipes, and gives each one's held-out error, loss and shortfall.

    Every trial has the seeds of the final run, which thus repeats the winner's networks.

    The final run averages ``ensemble`` networks for each fold.
    """

    prepared: Prepared
    design: Design
    train_context: TrainContext
    ensemble: int = 1

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return parse_requirements(self.prepared.settings.require)

    @cached_property
    def _all_folds(self) -> Sequence[np.ndarray]:
        return self.prepared.split.folds or (self.prepared.split.dev,)

    @cached_property
    def folds(self) -> Sequence[np.ndarray]:
        """The folds that score a trial: all, if a required metric is to be judged on all of dev."""
        judged = any(requirement.name not in COSTS for requirement in self.requirements)
        return self._all_folds if judged else self._all_folds[: self.design.folds]

    @property
    def copies(self) -> int:
        """The number of networks in the final run."""
        return self.ensemble * len(self._all_folds)

    @property
    def _by_metric(self) -> bool:
        """Whether the user has said what counts. Otherwise trials are ranked by their loss."""
        return bool(self.prepared.settings.metric or self.prepared.settings.cost)

    @property
    def objective(self) -> tuple[str, bool]:
        """Its name, and whether it is a share."""
        metric = self.prepared.metric
        return (metric.name, metric.share) if self._by_metric else ("loss", False)

    def __call__(
        self, recipes: Mapping[int, Recipe]
    ) -> Iterator[tuple[int, tuple[float, float, float]]]:
        split, seed = self.prepared.split, self.prepared.settings.seed
        rows = [np.setdiff1d(split.train, held) for held in self.folds] if split.folds else None
        places, jobs = {}, []
        for index, recipe in recipes.items():
            for fold, held in enumerate(self.folds):
                places[name := f"trial-{index + 1}-fold-{fold + 1}"] = index, fold
                train = rows[fold] if rows else split.train
                dev_rows = held if recipe.stops_early else held[:0]
                jobs.append(Job(name, recipe, job_seed(seed, 0, fold), train, dev_rows))
        results: Iterable[TrainResult] = (
            self.prepared.trainer(self.train_context)(jobs) if jobs else ()
        )
        if self.design.quick and any(
            requirement.name == "latency_ms" for requirement in self.requirements
        ):
            results = list(results)  # Nothing is timed while the engine runs.
        done: dict[int, dict[int, TrainResult]] = {}
        for result in results:
            if result.status != "interrupted":
                index, fold = places[result.job.name]
                done.setdefault(index, {})[fold] = result
                if len(done[index]) == len(self.folds):
                    yield (
                        index,
                        self._score([network for _, network in sorted(done.pop(index).items())]),
                    )

    def _score(self, trained: Sequence[TrainResult]) -> tuple[float, float, float]:
        """The error, the loss and the shortfall of one recipe's networks."""
        prepared, device = self.prepared, self.train_context.device
        task, examples = prepared.task, prepared.examples
        if any(result.status == "diverged" for result in trained):
            return DIVERGED
        by_fold = [
            next(task.model.predict([result.network], examples, held, device))
            for result, held in zip(trained, self.folds, strict=True)
        ]
        order = np.argsort(rows := np.concatenate(self.folds))
        member = Member("trial", trained[0].job.recipe, 1 / self.copies, trained[0].network)
        return self.score((member,) * self.copies, rows[order], np.concatenate(by_fold)[order])

    def score(
        self, model: Ensemble, rows: np.ndarray, values: np.ndarray
    ) -> tuple[float, float, float]:
        """The error, the loss and the shortfall of a model's held-out predictions for ``rows``."""
        prepared, device = self.prepared, self.train_context.device
        if not all_finite(values):
            return DIVERGED
        loss = loss_on(prepared.task, prepared.examples, rows)(values)
        measured = self._measure(
            Fitted(prepared, model, device, {"dev": rows}, {"dev": values}, False)
        )
        error = loss
        if self._by_metric:
            error = float(prepared.metric.error(measured[prepared.metric.name]))
        shortfall = sum(
            _shortfall(required, measured[required.name]) for required in self.requirements
        )
        return math.inf if math.isnan(error) else error, loss, float(shortfall)

    def _measure(self, fitted: Fitted) -> dict[str, float]:
        """What is required or asked for, with calibration and thresholds as they would ship."""
        prepared, values = self.prepared, {}
        names = {requirement.name for requirement in self.requirements}
        if "latency_ms" in names:
            values["latency_ms"] = _LATENCY_MARGIN * latency_ms(fitted)
        if "size_mb" in names:
            values["size_mb"] = size_mb(fitted)
        names |= {prepared.metric.name} if self._by_metric else set()
        if names := names - values.keys():
            answers = prepared.task.target.decided(fit_calibration(fitted).decision)
            dev = fitted.measured(answers)["dev"]
            for name in names:
                metric = answers.metric(name, prepared.truth)
                values[name] = metric.score(dev.truth, dev.predictions, dev.weights)
        return values


def _shortfall(requirement: Requirement, value: float) -> float:
    """As a share of the bound, so that the misses of several requirements add up."""
    if math.isnan(value):
        return _UNDEFINED
    if requirement.holds(value):
        return 0.0
    return max(abs(value - requirement.bound) / (abs(requirement.bound) or 1), _MIN_MISS)
