"""The shipped model's predictions on each rung, and their scores."""

from dataclasses import dataclass, replace

import numpy as np

from rung import metrics
from rung.diagnose.ladder import Measured
from rung.fit.preparing import Prepared
from rung.records import Estimate
from rung.search.rounds import Outcome
from rung.task import Ensemble, Examples, averaged


@dataclass(frozen=True, eq=False)
class Fitted:
    """``model`` is shipped. After a refit it differs from that of ``outcome``, its parent."""

    prepared: Prepared
    outcome: Outcome
    model: Ensemble
    device: str
    rows: dict[str, np.ndarray]
    measured: dict[str, Measured]


def measured_on(name: str, examples: Examples, rows: np.ndarray, values: np.ndarray) -> Measured:
    truth, weights, groups, ids = (
        None if each is None else each[rows]
        for each in (examples.truth, examples.weights, examples.groups, examples.ids)
    )
    return Measured(name, truth, values, weights, groups, ids)


def sample(rows: np.ndarray, most: int, seed: int) -> np.ndarray:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def measure(
    prepared: Prepared, outcome: Outcome, model: Ensemble, train_sample: int, device: str
) -> Fitted:
    split, task, examples = outcome.split, prepared.task, prepared.examples
    train = (
        split.train if split.folds else sample(split.train, train_sample, prepared.settings.seed)
    )
    parts = {"train": train, "train-dev": split.train_dev, "dev": split.dev, "test": split.test}
    rows = {name: part for name, part in parts.items() if len(part)}
    measured = {}
    for name, part in rows.items():
        scored = model if name == "test" else outcome.model
        values = outcome.dev if name == "dev" else averaged(task, scored, examples, part, device)
        measured[name] = measured_on(name, examples, part, values)
    return Fitted(replace(prepared, split=split), outcome, model, device, rows, measured)


def score(named: dict[str, metrics.Metric], on: Measured, seed: int) -> dict[str, Estimate]:
    return metrics.scores(named, on.truth, on.predictions, on.weights, on.groups, seed)


def all_scores(fitted: Fitted) -> dict[str, dict[str, Estimate]]:
    """With ``adversarial``, the last rung that the model never saw is also scored under attack."""
    prepared = fitted.prepared
    task, seed, metric = prepared.task, prepared.settings.seed, prepared.metric
    named = {metric.name: metric} | task.answers.metrics()
    scores = {name: score(named, on, seed) for name, on in fitted.measured.items()}
    last = list(scores)[-1]
    if fitted.model[0].recipe.adversarial and (last == "test" or not prepared.split.folds):
        model = fitted.model if last == "test" else fitted.outcome.model
        values = task.attacked(model, prepared.examples, fitted.rows[last], fitted.device)
        under = {
            f"adversarial_{name}": named[name]
            for name in (metric.name, "accuracy")
            if name in named
        }
        scores[last] |= score(under, replace(fitted.measured[last], predictions=values), seed)
    return scores
