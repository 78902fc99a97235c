"""Decision thresholds: for each binary head, the best on dev of those that meet the requirements.

Cumulative sums give the confusion matrix at every candidate at once. A requirement has to hold by a
margin of its standard error, which the delta method takes from the matrix's four cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rung.core.records import Head
from rung.diagnosis.ladder import Measured
from rung.diagnosis.requirements import COSTS, Requirement
from rung.metrics import Decision, find_metric, head_columns
from rung.metrics.catalogue import resolve
from rung.metrics.intervals import Z, difference_of
from rung.metrics.metric import Formula, defined_mean, ratio
from rung.metrics.sample import Sample
from rung.metrics.wording import level

MARGIN = 1.645  # standard errors: the true score is on the right side 95% of the time
REAL_GAIN = 2.4  # standard errors, allowing for the gain being the best of many
CUTS = 400
PULLS = {"recall": -1, "precision": 1, "specificity": 1, "fpr": 1}
"""The metrics that a threshold at one end makes perfect, and that end."""


@dataclass(frozen=True)
class TunedThresholds:
    """The result of tuning the decision thresholds.

    ``nearest`` has, for each requirement that a threshold moves, the best score on dev that the
    other requirements leave. ``message`` says what moved and why, or is empty.
    """

    decision: Decision
    nearest: dict[str, float]
    message: str


@dataclass(frozen=True, eq=False)
class Sweep:
    """A head's confusion matrix (TN, FP, FN, TP) at each cut, as [cuts, 4], and its variances."""

    cells: np.ndarray
    variances: np.ndarray
    unit: float  # a typical example's weight

    def scores(self, formula: Formula) -> tuple[np.ndarray, np.ndarray]:
        """The score at each cut, and its variance."""
        cells = self.cells + self.unit * np.eye(5, 4, -1)[:, None]
        tn, fp, fn, tp = np.moveaxis(cells, -1, 0)
        none = np.zeros_like(tn)
        totals = [tn + fp, fn + tp, none, tn + fn, fp + tp, none, tn, tp, none]
        scores = formula(np.stack(totals, axis=-1))
        slopes = (scores[1:] - scores[0]) / self.unit
        return scores[0], (slopes.T**2 * self.variances).sum(axis=1)


def _sweep(truth: np.ndarray, chances: np.ndarray, sample: Sample, cuts: np.ndarray) -> Sweep:
    weights = sample.weights * ~np.isnan(truth)
    slots = np.searchsorted(cuts, chances) + (len(cuts) + 1) * (truth == 1)

    def cells(amounts: np.ndarray) -> np.ndarray:
        below = np.bincount(slots, amounts, 2 * len(cuts) + 2).reshape(2, -1).cumsum(axis=1)
        return np.stack([below, below[:, -1:] - below], axis=1).reshape(4, -1).T[:-1]

    # Examples of one group and class get like probabilities, and so count as fewer.
    classes = (truth == 1).astype(int)
    means = ratio(np.bincount(classes, weights * chances), np.bincount(classes, weights), 0.0)
    inflation = np.ones(2)
    for label, mean in enumerate(means):
        moves = weights * (chances - mean) * (classes == label)
        together = np.sum(np.bincount(sample.groups, moves) ** 2)
        inflation[label] = max(together / (moves @ moves), 1) if moves.any() else 1
    unit = float(weights @ weights / weights.sum()) if weights.any() else 1.0
    # One more example in each cell keeps a score of 100% from looking certain.
    return Sweep(cells(weights), inflation.repeat(2) * (cells(weights**2) + unit**2), unit)


@dataclass(frozen=True, eq=False)
class SweepTable:
    """A metric's score and variance on each of its heads at each cut: [heads, cuts]."""

    heads: list[int]
    scores: np.ndarray
    variances: np.ndarray

    def by_cut(self, moved: Sequence[int], places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean score and its error as ``moved`` share each cut, and the rest keep places."""
        free = np.isin(self.heads, moved)[:, None]
        scores, variances = (
            np.where(free, table, np.take_along_axis(table, places[self.heads, None], axis=1))
            for table in (self.scores, self.variances)
        )
        error = np.sqrt(np.nansum(variances, axis=0)) / np.isfinite(scores).sum(axis=0).clip(1)
        return defined_mean(scores.T), error + 1e-12


def tune_thresholds(
    decision: Decision,
    heads: Sequence[Head],
    dev: Measured,
    metric: str,
    requirements: Sequence[Requirement],
    *,
    metric_was_given: bool,
    seed: int,
) -> TunedThresholds:
    """``decision`` with thresholds tuned on the calibrated predictions of ``dev``.

    The heads of a mean over several share one threshold. A head that is named gets its own.
    """
    bound = [r for r in requirements if r.name not in COSTS and _tunable(r.name, heads)]
    optimised = bool(_tunable(metric, heads)) and (metric_was_given or bool(bound))
    names = list(dict.fromkeys(([metric] if optimised else []) + [r.name for r in bound]))
    if not (names and len(dev.truth) and np.isfinite(dev.predictions).all()):
        return TunedThresholds(decision, {}, "")
    rules = [decision.rule(index) for index in range(len(heads))]
    start = np.array([rule.threshold for rule in rules])
    blocks = sorted(
        {_tunable(name, heads) for name in names}, key=lambda block: (len(block), block)
    )
    cuts = _cuts(heads, dev, sorted(set().union(*blocks)), start)
    sample = Sample.of(len(dev.truth), dev.weights, dev.groups, seed)
    search = ThresholdSearch(
        heads, dev, sample, cuts, _tables(names, heads, dev, sample, cuts), bound
    )
    places, nearest, pinned = np.searchsorted(cuts, start), dict[str, float](), set[int]()
    aimed = _tunable(metric, heads) if optimised else ()
    for block in blocks:
        of_block = [r for r in bound if set(_tunable(r.name, heads)) <= set(block)]
        moved = [index for index in block if index not in pinned] or list(block)
        aim = set(moved) <= set(aimed) and _is_opposed(metric, moved, of_block, heads)
        part = replace(search, requirements=of_block)
        places = part.best(moved, places, metric if aim else None)
        nearest |= part.nearest(moved, places)
        pinned |= set(block)
    if aimed and len(aimed) < len(blocks[-1]) and _is_opposed(metric, aimed, bound, heads):
        places = search.best(aimed, places, metric)
    tuned = Decision(
        tuple(
            replace(rule, threshold=float(cuts[at])) for rule, at in zip(rules, places, strict=True)
        )
    )
    return TunedThresholds(
        tuned, nearest, _message(heads, dev, [metric, *names], start, cuts[places])
    )


def _tunable(name: str, heads: Sequence[Head]) -> tuple[int, ...]:
    """The heads whose thresholds move this metric."""
    _, definition, scored = resolve(name, heads)
    return tuple(i for i in scored if definition.scores_choices and heads[i].kind == "binary")


def _is_opposed(
    metric: str, moved: Sequence[int], bound: Sequence[Requirement], heads: Sequence[Head]
) -> bool:
    """Recall alone is best when everything is called positive, which nobody means."""
    pull = PULLS.get(resolve(metric, heads)[0])
    held = [_tunable(e.name, heads) for e in bound if PULLS.get(resolve(e.name, heads)[0]) != pull]
    return pull is None or set(moved) <= set().union(*held)


def _cuts(heads: Sequence[Head], dev: Measured, moved: list[int], start: np.ndarray) -> np.ndarray:
    """Midway between neighbouring probabilities, and as dense among the positives as the rest."""
    columns = head_columns(heads)
    chances = dev.predictions[:, [columns[index].start + 1 for index in moved]].astype(np.float64)
    positive = dev.truth[:, moved] == 1
    values = np.unique(np.append(chances, [0.0, 1.0]))
    middles = (values[1:] + values[:-1]) / 2
    cuts = [start]
    for part in (np.sort(chances[positive]), np.sort(chances[~positive])):
        if len(part):
            tail = np.geomspace(1, len(part), CUTS // 4)
            ranks = np.concatenate([np.linspace(1, len(part), CUTS), tail, len(part) + 1 - tail])
            at = np.searchsorted(values, part[ranks.round().astype(int) - 1])
            cuts.append(middles[np.append(at - 1, at).clip(0, len(middles) - 1)])
    return np.unique(np.concatenate(cuts))


def _tables(
    names: Sequence[str], heads: Sequence[Head], dev: Measured, sample: Sample, cuts: np.ndarray
) -> dict[str, SweepTable]:
    columns, sweeps, tables = head_columns(heads), {}, {}
    for name in names:
        _, definition, scored = resolve(name, heads)
        rows = []
        for index in scored:
            truth, answers = dev.truth[:, index], dev.predictions[:, columns[index]]
            if heads[index].kind != "binary":
                fixed = definition.formula(definition.gather(truth, answers).total(sample.weights))
                rows.append((np.full(len(cuts), fixed), np.zeros(len(cuts))))
                continue
            if index not in sweeps:
                sweeps[index] = _sweep(truth, answers[:, 1], sample, cuts)
            rows.append(sweeps[index].scores(definition.formula))
        tables[name] = SweepTable(scored, *np.stack(rows, axis=1))
    return tables


@dataclass(frozen=True, eq=False)
class ThresholdSearch:
    """The search for thresholds, which moves one block of heads at a time.

    ``places`` gives each head's place among the cuts.
    """

    heads: Sequence[Head]
    dev: Measured
    sample: Sample
    cuts: np.ndarray
    tables: dict[str, SweepTable]
    requirements: Sequence[Requirement]

    def requirement_scores(
        self, block: Sequence[int], places: np.ndarray
    ) -> list[tuple[Requirement, np.ndarray, np.ndarray]]:
        """The requirements that the block moves and dev defines, with scores and errors."""
        moved = [e for e in self.requirements if set(block) & set(self.tables[e.name].heads)]
        scored = [(r, *self.tables[r.name].by_cut(block, places)) for r in moved]
        return [entry for entry in scored if np.isfinite(entry[1]).all()]

    def allowed_cuts(self, block: Sequence[int], places: np.ndarray) -> np.ndarray:
        """The cuts with the full margin, else the widest to be had, else the least shortfall."""
        if not (scored := self.requirement_scores(block, places)):
            return np.ones(len(self.cuts), bool)
        met = np.all([r.holds(scores) for r, scores, _ in scored], axis=0)
        room = np.array([r.sign * (scores - r.bound) for r, scores, _ in scored])
        if not met.any():
            return room.min(axis=0) >= room.min(axis=0).max() - 1e-12
        margins = np.where(met, (room / [error for *_, error in scored]).min(axis=0), -np.inf)
        return margins >= min(MARGIN, margins.max()) - 1e-9

    def best(self, block: Sequence[int], places: np.ndarray, aim: str | None) -> np.ndarray:
        """The allowed cut nearest to where the heads stand, unless another is really better."""
        allowed = np.flatnonzero(self.allowed_cuts(block, places))
        inside, here = np.isin(np.arange(len(places)), block), np.median(places[list(block)])
        nearest = np.where(inside, allowed[np.abs(allowed - here).argmin()], places)
        stands = self._holds_already(block, places)
        if aim is None:
            return places if stands else nearest
        scores = self.tables[aim].by_cut(block, places)[0]
        scores = np.nan_to_num(scores if resolve(aim, self.heads)[1].higher_is_better else -scores)
        ties = allowed[scores[allowed] >= scores[allowed].max() - 1e-12]
        best = np.where(inside, ties[np.abs(ties - here).argmin()], places)
        return best if not stands or self._really_better(aim, best, places) else places

    def _holds_already(self, block: Sequence[int], places: np.ndarray) -> bool:
        """Whether the block's requirements hold by the full margin with no move at all."""
        for requirement, *_ in self.requirement_scores(block, places):
            score, error = (array[0] for array in self.tables[requirement.name].by_cut((), places))
            if requirement.sign * (score - requirement.bound) < MARGIN * error:
                return False
        return True

    def _really_better(self, name: str, new: np.ndarray, old: np.ndarray) -> bool:
        metrics = [find_metric(name, self.heads, self.cuts[at].tolist()) for at in (old, new)]
        before, after = (metric.collect(self.dev.truth, self.dev.predictions) for metric in metrics)
        gain = difference_of(metrics[0], before, after, self.sample)
        return gain.value > REAL_GAIN * (gain.high - gain.low) / (2 * Z)

    def nearest(self, block: Sequence[int], places: np.ndarray) -> dict[str, float]:
        scored, reachable = self.requirement_scores(block, places), {}
        for requirement, scores, _ in scored:
            others = [other.holds(values) for other, values, _ in scored if other != requirement]
            left = np.all([np.ones(len(scores), bool), *others], axis=0)
            values = scores[left] if left.any() else scores[places[block[0]], None]
            reachable[str(requirement)] = float(
                values.max() if requirement.sign > 0 else values.min()
            )
        return reachable


def _message(
    heads: Sequence[Head], dev: Measured, names: Sequence[str], old: np.ndarray, new: np.ndarray
) -> str:
    if not len(moved := np.flatnonzero(old != new)):
        return ""
    names = [name for name in names if _tunable(name, heads)]
    prefix = f"{heads[moved[0]].name}." if len(moved) == 1 < len(heads) else ""
    changes = []
    for name in dict.fromkeys([*names, f"{prefix}precision", f"{prefix}recall"]):
        metrics = [find_metric(name, heads, cuts.tolist()) for cuts in (old, new)]
        before, after = (m.score(dev.truth, dev.predictions, dev.weights) for m in metrics)
        if np.isfinite([before, after]).all():
            changes.append(f"{name} from {level(metrics[0], before)} to {level(metrics[0], after)}")
    low, high = new[moved].min(), new[moved].max()
    what = repr(heads[moved[0]].name) if len(moved) == 1 else f"{len(moved):,} targets"
    where = f"{low:.3g}" if low == high else f"between {low:.3g} and {high:.3g}"
    return f"The threshold of {what} is {where}. On dev, that takes {', '.join(changes)}."
