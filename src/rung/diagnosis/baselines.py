"""Cheap models that a network ought to beat: a constant, a linear model and boosted trees.

They learn from the training examples and are scored on the model's own dev examples, so each
comparison is paired. Their work is planned from the data's size. Cutting it short only weakens a
baseline, so a win is never an artefact of the budget.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from rung.diagnosis.clues import Clues
from rung.diagnosis.data.grid import Grid, projected, ranks
from rung.diagnosis.data.parts import Part, Setup
from rung.diagnosis.gaps import LARGE, MATTERS
from rung.errors import listing
from rung.metrics import Metric, estimate, paired_difference
from rung.metrics.wording import ends, level, span
from rung.records import Estimate, Finding, Head, Severity

LINEAR, BOOSTING = "linear model", "gradient boosting"
CONSTANTS = ("majority", "mean", "median")
_ADVICE = {
    LINEAR: "Restrain the network, or give it more examples.",
    BOOSTING: "Search for longer, as with --budget 5m, or use boosted trees for this table.",
}
_ONE_SIDED = ("precision", "recall", "specificity", "fpr")
_LINEAR_WORK = 8_000_000  # Rows × inputs × outputs, each with an overhead.
_LINEAR_WIDTH = 512
_MOST_HEADS = 50
_MOST_OUTPUTS = 300
_TREES = 160
_MOST_TREES_A_ROUND = 30
_TREE_CELLS = 400_000
_TREE_COLUMNS = 60
_TREE_LEVELS = 64
_ENOUGH_EXAMPLES = 1_200
_MOST_NAMED = 8

_Answers = dict[str, tuple[int, np.ndarray]]


@dataclass(frozen=True)
class Baseline:
    """``error`` is its distance from a perfect score on dev, after learning from ``examples``.

    ``lead`` is the model's error less its own: above zero, the baseline is the better.
    """

    name: str
    examples: int
    error: Estimate
    lead: Estimate


@dataclass(frozen=True)
class Baselines:
    """``model`` is the model's error on the same ``examples`` of dev, if the metric has one."""

    metric: str
    examples: int
    model: Estimate | None
    baselines: tuple[Baseline, ...]
    findings: tuple[Finding, ...]

    @property
    def winner(self) -> Baseline | None:
        """The baseline that has learned something and clearly beats the model, if one does."""
        named = {finding.subject for finding in self.findings} - {*CONSTANTS}
        return next((each for each in self.baselines if each.name in named), None)

    def advised(self, clues: Clues, train_error: float | None) -> "Baselines":
        """A network that loses to a linear model even on train needs no restraint."""
        if (winner := self.winner) is None:
            return self
        underfits = train_error is not None and train_error >= winner.error.value
        step = clues.bias_remedy if underfits else f"add examples, or {clues.variance_remedy}"
        step = f"{step[0].upper()}{step[1:]}."
        findings = (
            replace(f, advice=f.advice.replace(_ADVICE[LINEAR], step)) for f in self.findings
        )
        return replace(self, findings=tuple(findings))


@dataclass(frozen=True, eq=False)
class Round:
    """The model's ``predictions`` for ``dev``, on which it did not train.

    ``rivals`` holds those of the task's own baselines, which then stand in for the linear model.
    """

    train: Part
    dev: Part
    predictions: np.ndarray
    rivals: Mapping[str, np.ndarray] = field(default_factory=dict)


def compare_baselines(
    metric: Metric, first: Round, setup: Setup, more: Iterable[Round] = ()
) -> Baselines:
    """``more`` brings further folds, which are drawn on only while a baseline may be winning."""
    train, dev, predictions = first.train, first.dev, first.predictions
    rounds: list[tuple[Part, np.ndarray, _Answers]] = []
    result = Baselines(metric.name, len(dev), None, (), ())
    if not (len(train) and len(dev) and isfinite(metric.score(dev.truth, predictions))):
        return result
    for one in chain([first], more):
        answers = _answers(metric, one, setup) if setup.heads else {}
        answers |= {name: (len(one.train), values) for name, values in one.rivals.items()}
        rounds.append((one.dev, one.predictions, answers))
        result = _compared(metric, rounds, setup)
        if not _undecided(metric, result):
            break
    return result


def _compared(
    metric: Metric, rounds: Sequence[tuple[Part, np.ndarray, _Answers]], setup: Setup
) -> Baselines:
    seed = setup.seed
    parts, own, answers = zip(*rounds, strict=True)
    truth, predictions = np.concatenate([part.truth for part in parts]), np.concatenate(own)
    weights, groups = (
        None if sides[0] is None else np.concatenate(sides)
        for sides in zip(*((part.weights, part.groups) for part in parts), strict=True)
    )

    def error(values: np.ndarray) -> Estimate:
        return metric.error_estimate(estimate(metric, truth, values, weights, groups, seed))

    if not isfinite((model := error(predictions)).value):
        return Baselines(metric.name, len(truth), None, (), ())
    baselines = []
    for name in (name for name in answers[0] if all(name in each for each in answers)):
        values = np.concatenate([each[name][1] for each in answers])
        lead = paired_difference(metric, truth, predictions, values, weights, groups, seed)
        if isfinite(lead.value):
            baselines.append(Baseline(name, answers[0][name][0], error(values), lead))
    findings = _findings(metric, model, baselines, len(truth), setup.fixed)
    return Baselines(metric.name, len(truth), model, tuple(baselines), findings)


def _undecided(metric: Metric, result: Baselines) -> bool:
    """Whether a baseline that seems to win, or a constant that seems to lose, may not."""
    if result.model is None or result.examples >= _ENOUGH_EXAMPLES:
        return False
    bar = MATTERS.at(metric, result.model.value)
    return any(
        each.lead.low < bar <= each.lead.high and each.lead.value >= bar / 2
        if each.name not in CONSTANTS
        else each.lead.value < -bar < 0 <= each.lead.high
        for each in result.baselines
    )


def _answers(metric: Metric, parts: Round, setup: Setup) -> _Answers:
    """Each baseline's number of training examples, and its predictions for dev."""
    heads, train, dev = setup.heads, parts.train, parts.dev
    order = np.random.default_rng(setup.seed).permutation(len(train))
    weights = np.ones(len(train)) if train.weights is None else train.weights.astype(np.float64)
    median = metric.name.rpartition(".")[2] in ("mae", "mape")
    constants = [
        np.tile(_constant(head, labels, weights, median), (len(dev), 1))
        for head, labels in zip(heads, train.truth.T, strict=True)
    ]

    def fitted(
        make: Callable[[Head], Any], rows: np.ndarray, seen: np.ndarray, new: np.ndarray
    ) -> np.ndarray:
        each = zip(heads, train.truth[rows].T, constants, strict=True)
        fits = [
            partial(_fit, make(head), head, seen, new, y, weights[rows], guess)
            for head, y, guess in each
        ]
        # Steps this small gain little from threads, and on a busy machine mostly wait for them.
        # The limit comes after make(), since it reaches only the libraries already loaded.
        with threadpool_limits(1):
            return np.hstack([fit() for fit in fits])

    name = "majority" if heads[0].classes else "median" if median else "mean"
    answers = {name: (len(train), np.hstack(constants))}
    outputs = sum(head.width for head in heads)
    linear = train.vectors.shape[1] and not parts.rivals
    if linear and len(heads) <= _MOST_HEADS and outputs <= _MOST_OUTPUTS:
        width = min(train.vectors.shape[1], _LINEAR_WIDTH)
        cost = (width + 60) * (outputs + 3 * len(heads)) / 2
        rows = order[: max(int(_LINEAR_WORK / cost), 1_000)]
        seen, new = (projected(v, width, setup.seed) for v in (train.vectors[rows], dev.vectors))
        centre = seen.mean(axis=0)
        answers[LINEAR] = len(rows), fitted(_linear, rows, seen - centre, new - centre)
    if setup.inputs and outputs <= _MOST_TREES_A_ROUND:
        width = min(max(train.properties.shape[1], 1), _TREE_COLUMNS)
        rows = order[: _TREE_CELLS // width // (1 if outputs < 5 else 3)]
        seen, new, categorical = _tree_inputs(train, rows, dev)
        make = partial(_boosting, min(_TREES // outputs, 80), categorical, len(rows), setup.seed)
        if seen.shape[1]:
            answers[BOOSTING] = len(rows), fitted(make, rows, seen, new)
    return answers


def _constant(head: Head, labels: np.ndarray, weights: np.ndarray, median: bool) -> np.ndarray:
    known = ~np.isnan(labels) & (weights > 0)
    labels, weights = labels[known], weights[known]
    if head.classes:
        counts = np.bincount(labels.astype(int), weights, len(head.classes)) + 1e-9
        return counts / counts.sum()
    if not len(labels):
        return np.zeros(1)
    if median:
        return np.quantile(labels, [0.5], weights=weights, method="inverted_cdf")
    return np.average(labels, weights=weights, keepdims=True)


def _linear(head: Head) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    return LogisticRegression(max_iter=50, tol=1e-3) if head.classes else Ridge()


def _boosting(rounds: int, categorical: np.ndarray, rows: int, seed: int, head: Head) -> Any:
    """Fewer rounds take longer steps, and small tables smaller trees."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    return (HistGradientBoostingClassifier if head.classes else HistGradientBoostingRegressor)(
        learning_rate=min((12 if rows > 2_000 else 7) / rounds, 0.4),
        max_iter=rounds,
        max_leaf_nodes=int(np.clip(rows // 100, 6, 31)),
        min_samples_leaf=int(np.clip(rows // 20, 2, 20)),
        l2_regularization=1.0,
        categorical_features=categorical if categorical.any() else None,
        early_stopping=False,
        random_state=seed % 2**32,
    )


def _fit(
    model: Any,
    head: Head,
    seen: np.ndarray,
    new: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    constant: np.ndarray,
) -> np.ndarray:
    """One head's predictions for ``new``: the ``constant`` where its labels teach nothing."""
    from sklearn.exceptions import ConvergenceWarning

    known = ~np.isnan(labels) & (weights > 0)
    seen, labels, weights = seen[known], labels[known], weights[known]
    if len(np.unique(labels)) < 2:
        return constant
    seen[:, np.isnan(seen).all(axis=0)] = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        scaled = weights / weights.mean() if np.ptp(weights) else None
        if not head.classes:
            centre, scale = labels.mean(), labels.std()
            model.fit(seen, (labels - centre) / scale, sample_weight=scaled)
            return centre + scale * model.predict(new)[:, None].astype(np.float64)
        model.fit(seen, labels.astype(int), sample_weight=scaled)
    probabilities = np.zeros_like(constant)
    probabilities[:, model.classes_] = model.predict_proba(new)
    return (1 - 1e-4) * probabilities + 1e-4 * constant


def _tree_inputs(
    train: Part, rows: np.ndarray, dev: Part
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both parts' columns, with common levels coded alike, and which are categories."""
    columns = np.arange(train.properties.shape[1])
    if len(columns) > _TREE_COLUMNS:
        few = rows[: max(2_000_000 // len(columns), 200)]
        inputs = ranks(Grid.of(train.properties.iloc[few]).values)
        inputs /= np.linalg.norm(inputs, axis=0) + 1e-12
        strength = np.abs(inputs.T @ ranks(train.truth[few])).max(axis=1)
        columns = np.argsort(-strength, kind="stable")[:_TREE_COLUMNS]
    seen = Grid.of(train.properties.iloc[:, columns].iloc[rows])
    new = Grid.of(dev.properties.iloc[:, columns])
    for i, levels in enumerate(seen.levels):
        if levels is None:
            continue
        codes = pd.Series(seen.values[:, i]).value_counts().index[:_TREE_LEVELS]
        common = levels[codes.to_numpy(int)]
        for grid in (seen, new):
            places = np.append(common.get_indexer(grid.levels[i]), -1)
            found = places[np.nan_to_num(grid.values[:, i], nan=-1).astype(int)]
            grid.values[:, i] = np.where(found < 0, np.nan, found)
    return seen.values, new.values, seen.categorical


def _advice(baseline: str) -> str:
    return _ADVICE.get(baseline, _ADVICE[LINEAR])


def _findings(
    metric: Metric, model: Estimate, baselines: list[Baseline], examples: int, fixed: Sequence[str]
) -> tuple[Finding, ...]:
    """At most one finding. A constant can be perfect on a one-sided metric, so those get none."""
    if not baselines or metric.name.rpartition(".")[2] in _ONE_SIDED:
        return ()
    matters, large = (size.at(metric, model.value) for size in (MATTERS, LARGE))
    constant = next((each for each in baselines if each.name in CONSTANTS), None)
    winners = [each for each in baselines if each.lead.low > 0 and each.lead.value >= matters]
    best = max(winners, key=lambda each: each.lead.value, default=None)

    by = " by AUC" if metric.name.rpartition(".")[2] == "auc" else ""

    def against(baseline: Baseline) -> str:
        lead = baseline.lead
        return (
            f"an error{by} of {level(metric, baseline.error.value)} against the model's "
            f"{level(metric, model.value)} on {examples:,} dev examples, a difference of "
            f"{span(metric, lead.value)} {ends(metric, lead.low, lead.high)}"
        )

    severity: Severity
    undo = f"Train again without setting {listing(fixed, _MOST_NAMED)}." if fixed else ""
    if len(fixed) > _MOST_NAMED:
        undo = "Train again with the default settings."
    if constant and constant.lead.high >= 0 and constant.error.value > 0:
        sure = constant.lead.low > -MATTERS.at(metric, constant.error.value)
        severity = "problem" if best or sure else "warning"
        message = (
            f"The model is {'no' if best or sure else 'not clearly'} better than always giving "
            f"the {constant.name}, which has {against(constant)}."
        )
        if best and best is not constant:
            message += f" The {best.name} baseline has {level(metric, best.error.value)}."
            advice = f"The inputs do tell, so training failed. {undo or _advice(best.name)}"
        else:
            advice = "Check the labels, and add inputs or examples."
            if undo and metric.higher_is_better and model.value == metric.perfect:
                advice = f"It gets nothing right. {undo}"
            if metric.name == "accuracy" and constant.error.value < 0.25:
                advice = "Accuracy hides the rarer classes: judge with --metric auc."
        return (Finding("baseline-wins", severity, constant.name, message, advice),)
    if best is None:
        return ()
    severity = "problem" if best.lead.value >= large and best.lead.low >= matters else "warning"
    message = f"The {best.name} baseline beats the model, with {against(best)}."
    return (Finding("baseline-wins", severity, best.name, message, undo or _advice(best.name)),)
