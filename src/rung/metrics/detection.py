"""Mean average precision (mAP) as COCO defines it (Lin et al., 2014), and scores at a threshold.

An image's truth has ``boxes`` as left, top, right and bottom, and their ``labels``. It may list the
places of ``crowds`` and of ``difficult`` objects, and give the objects' own ``areas``, by which
they count as small or large. A prediction has ``boxes``, ``labels``, and ``scores`` that fall. A
bootstrap draw moves a score by each image's influence, as for AUC.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rung.metrics.metric import Metric, Sums, class_shares, defined_mean, ratio
from rung.metrics.sample import Sample
from rung.metrics.sequences import share

OVERLAPS = tuple(np.linspace(0.5, 0.95, 10).tolist())
SIZES = {"small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, np.inf)}
ANY_SIZE = (0.0, np.inf)
MAX_OF_A_CLASS = 100
HIT, FALSE, IGNORED = 1, 0, -1
_RECALLS = np.linspace(0, 1, 101)

Range = tuple[float, float]


def iou_matrix(predicted: Any, true: Any, crowds: Sequence[int] = ()) -> np.ndarray:
    """IoU [predicted, true]. With a crowd, it is the share of the predicted box that is inside."""
    a, b = np.reshape(predicted, (-1, 1, 4)), np.reshape(true, (1, -1, 4))
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    both = sides.clip(min=0).prod(axis=2)
    either = areas(predicted)[:, None] + areas(true) - both
    either[:, list(crowds)] = areas(predicted)[:, None]
    return ratio(both, either, 0.0)


def areas(boxes: Any) -> np.ndarray:
    """The area of each box."""
    boxes = np.reshape(boxes, (-1, 4)).astype(float)
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


@dataclass(frozen=True, eq=False)
class Matched:
    """One image's predicted boxes, matched to its true ones.

    ``fates`` and ``taken`` are [predicted, IoU thresholds]. A fate is ``HIT``, ``FALSE`` or
    ``IGNORED``, and ``taken`` is a true box, or −1.
    """

    overlaps: np.ndarray
    wanted: np.ndarray
    fates: np.ndarray
    taken: np.ndarray


def match(truth: Any, predicted: Any, levels: Sequence[float], size: Range = ANY_SIZE) -> Matched:
    """Match one image's predicted boxes to its true ones, at each IoU threshold in ``levels``.

    From the best score down, a box takes the free true box of its class that it fits best.

    It takes one that is not wanted only for lack of any other, and is then ignored.
    """
    crowds, labels = set(truth.get("crowds", ())), predicted["labels"]
    ious = iou_matrix(predicted["boxes"], truth["boxes"], [*crowds])
    true_sizes = np.array(truth["areas"], float) if "areas" in truth else areas(truth["boxes"])
    wanted = (size[0] <= true_sizes) & (true_sizes <= size[1])
    wanted[[*crowds, *truth.get("difficult", ())]] = False
    alike = np.array(labels, object)[:, None] == np.array(truth["labels"], object)
    seen: Counter[str] = Counter()
    spare = np.array([seen.update([name]) or seen[name] > MAX_OF_A_CLASS for name in labels], bool)
    near = alike & (ious >= min(levels)) & ~spare[:, None]
    pairs = [(d, not wanted[g], -ious[d, g], -g) for d, g in np.argwhere(near).tolist()]
    pairs.sort()
    taken = np.full((len(labels), len(levels)), -1)
    for column, level in enumerate(levels):
        used, last = set(), -1
        for place, _, fit, other in pairs:
            if place != last and -fit >= level and (other not in used or -other in crowds):
                used.add(other)
                taken[last := place, column] = -other
    sizes = areas(predicted["boxes"])
    counted = (size[0] <= sizes) & (sizes <= size[1]) & ~spare
    unmatched = np.where(counted, FALSE, IGNORED)[:, None]
    fates = np.where(taken < 0, unmatched, np.where(np.append(wanted, False)[taken], HIT, IGNORED))
    return Matched(ious, wanted, fates, taken)


@dataclass(frozen=True, eq=False)
class Curve:
    """One class's precision-recall curve.

    One class's boxes from the best down: the image of each, its score, and its fates.

    ``owners`` has the image of each true box that is wanted.
    """

    images: np.ndarray
    scores: np.ndarray
    fates: np.ndarray
    owners: np.ndarray

    def precision(self, weights: np.ndarray, column: int) -> float:
        """The mean, over 101 recalls, of the best precision at that recall or more."""
        if not (wanted := weights[self.owners].sum()):
            return np.nan
        box_weights, fates = weights[self.images], self.fates[:, column]
        hits = np.cumsum(box_weights * (fates == HIT))
        tries = np.cumsum(box_weights * (fates != IGNORED))
        best = np.maximum.accumulate(ratio(hits, tries, 0.0)[::-1])[::-1]
        return float(np.append(best, 0.0)[np.searchsorted(hits / wanted, _RECALLS)].mean())

    def unbiased(self, weights: np.ndarray, column: int) -> float:
        """The mean over true boxes of the precision above each, which does not count the box."""
        box_weights, fates = weights[self.images], self.fates[:, column]
        hits, tries = box_weights * (fates == HIT), box_weights * (fates != IGNORED)
        usual = float(ratio(hits.sum(), tries.sum(), 0.0))
        precision = ratio(np.cumsum(hits) - hits, np.cumsum(tries) - tries, usual)
        return float(ratio(hits @ precision, weights[self.owners].sum()))

    def influence(self, weights: np.ndarray, column: int) -> np.ndarray:
        """The derivative of the uninterpolated precision by each image's weight."""
        wanted, box_weights = weights[self.owners].sum(), weights[self.images]
        hit, tried = self.fates[:, column] == HIT, self.fates[:, column] != IGNORED
        tries = np.cumsum(box_weights * tried)
        precision = ratio(np.cumsum(box_weights * hit), tries, 0.0)
        pull = ratio(box_weights * hit, tries, 0.0)
        later, lost = (np.cumsum(terms[::-1])[::-1] for terms in (pull, pull * precision))
        by_box = hit * (precision + later) - tried * lost
        needed = np.bincount(self.owners, minlength=len(weights))
        total = np.bincount(self.images, by_box, len(weights))
        return (total - needed * ((box_weights * hit) @ precision) / wanted) / wanted


@dataclass(frozen=True, eq=False)
class Curves:
    """The precision-recall curve of each class, over ``count`` images."""

    by_class: dict[str, Curve]
    count: int

    def mean(self, weights: np.ndarray, columns: Sequence[int] = (0,)) -> float:
        precisions = [c.precision(weights, k) for c in self.by_class.values() for k in columns]
        return float(defined_mean(np.array(precisions)))

    def optimism(self, sample: Sample, columns: Sequence[int] = (0,)) -> float:
        """How much too high mAP may be on a small sample.

        On few boxes, a curve has lucky peaks, and each hit counts in its own precision.
        """
        weights = sample.weights
        precisions = [c.unbiased(weights, k) for c in self.by_class.values() for k in columns]
        return self.mean(weights, columns) - float(defined_mean(np.array(precisions)))

    def influence(self, weights: np.ndarray, columns: Sequence[int] = (0,)) -> np.ndarray:
        present = [curve for curve in self.by_class.values() if weights[curve.owners].sum()]
        influences = [curve.influence(weights, column) for curve in present for column in columns]
        return sum(influences, np.zeros(self.count)) / max(len(influences), 1)

    def support(self, weights: np.ndarray) -> np.ndarray:
        """How much each image counts in a mean over classes."""
        boxes = [np.bincount(c.owners, minlength=self.count) for c in self.by_class.values()]
        return class_shares(np.reshape(boxes, (len(boxes), self.count)).T, weights)


def curves_of(truth: Any, predictions: Any, matched: Sequence[Matched]) -> Curves:
    """The precision-recall curves of the classes that have a true box."""
    places = np.arange(len(matched))
    images = places.repeat([len(image["labels"]) for image in predictions])
    owners = places.repeat([len(image["labels"]) for image in truth])
    labels = np.array([label for image in predictions for label in image["labels"]], object)
    true = np.array([label for image in truth for label in image["labels"]], object)
    scores = np.array([score for image in predictions for score in image["scores"]], float)
    if not len(true):
        return Curves({}, len(matched))
    fates, wanted = (np.concatenate([getattr(m, n) for m in matched]) for n in ("fates", "wanted"))
    order, by_class = np.argsort(-scores, kind="stable"), {}
    for label in sorted(set(true[wanted])):
        rows = order[labels[order] == label]
        by_class[label] = Curve(
            images[rows], scores[rows], fates[rows], owners[wanted & (true == label)]
        )
    return Curves(by_class, len(matched))


def collect(
    truth: Any, predictions: Any, levels: Sequence[float] = OVERLAPS, size: Range = ANY_SIZE
) -> Curves:
    """Match the boxes of every image, and return the precision-recall curves."""
    pairs = zip(truth, predictions, strict=True)
    return curves_of(truth, predictions, [match(*pair, levels, size) for pair in pairs])


def linear_draws(value: float, influence: np.ndarray, sample: Sample) -> np.ndarray:
    """A score in each of the sample's draws, to first order."""
    return value + Sums.of(influence[:, None]).redraw(sample)[:, 0]


def mean_precision(
    name: str, gather: Callable[[Any, Any], Curves] = collect, columns: Sequence[int] = (0,)
) -> Metric:
    """The metric mAP, averaged over the IoU thresholds that ``columns`` picks."""

    def redraw(curves: Curves, sample: Sample) -> np.ndarray:
        influence = curves.influence(sample.weights, columns)
        return linear_draws(curves.mean(sample.weights, columns), influence, sample)

    value = partial(Curves.mean, columns=columns)
    metric = Metric(name, gather, value, 1.0, True, True, redraw, support=Curves.support)
    return replace(metric, optimism=partial(Curves.optimism, columns=columns))


def counts_at(curves: Curves, threshold: float) -> Sums:
    """For each class: the hits, the true boxes, and the boxes given."""
    columns = []
    for curve in curves.by_class.values():
        sure, fates = curve.scores >= threshold, curve.fates[:, 0]
        parts = (
            curve.images[sure & (fates == HIT)],
            curve.owners,
            curve.images[sure & (fates != IGNORED)],
        )
        columns += [np.bincount(part, minlength=curves.count) for part in parts]
    return Sums.of(np.reshape(columns or np.zeros(3 * curves.count), (-1, curves.count)).T)


def _macro(name: str, sums: np.ndarray) -> np.ndarray:
    hits, wanted, given = (sums[..., start::3] for start in range(3))
    parts = {"f1": (2 * hits, wanted + given), "precision": (hits, given), "recall": (hits, wanted)}
    return defined_mean(np.where(wanted > 0, ratio(*parts[name], 0.0), np.nan))


def f1_at(curves: Curves, threshold: float) -> float:
    """Macro F1 of the boxes whose score reaches ``threshold``."""
    return float(_macro("f1", counts_at(curves, threshold).total(np.ones(curves.count))))


def detection_metrics(threshold: float) -> dict[str, Metric]:
    """mAP at an IoU of 0.5 and over COCO's range, and F1, precision and recall at ``threshold``."""

    def counted(truth: Any, predictions: Any) -> Sums:
        return counts_at(collect(truth, predictions, OVERLAPS[:1]), threshold)

    metrics = [mean_precision("map50"), mean_precision("map", columns=range(len(OVERLAPS)))]
    for name in ("f1", "precision", "recall"):
        metric = share(name, counted, partial(_macro, name))
        metrics.append(replace(metric, support=lambda s, w: class_shares(s.amounts[:, 1::3], w)))
    return {metric.name: metric for metric in metrics}


def of_class(curves: Curves, label: str) -> Curves:
    """The curve of one class alone."""
    return replace(curves, by_class={label: curves.by_class[label]})
