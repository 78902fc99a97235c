"""Error analysis of a detector: what each kind of mistake costs in mAP at an IoU of a half.

The kinds, and what fixing each means, follow Bolya et al., 2020, "TIDE". The gain from fixing one
kind depends on which were fixed before, so its cost is its mean gain over all orders: Shapley's
value. The costs then add up to all that mAP has lost.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any, Self

import numpy as np

from rung.core.records import Estimate
from rung.metrics.detection import FALSE, HIT, IGNORED, Curve, Curves, Matched, linear_draws, match
from rung.metrics.sample import Sample

MISSED, BACKGROUND, WRONG_CLASS = "missed", "background", "wrong class"
BADLY_PLACED, DUPLICATE = "badly placed", "duplicate"
KINDS = (MISSED, BACKGROUND, WRONG_CLASS, BADLY_PLACED, DUPLICATE)
_FITS, _TOUCHES = 0.5, 0.1


@dataclass(frozen=True)
class ImageMistakes:
    """The mistakes of one image.

    ``kinds`` has the mistake of each predicted box, or "". Once fixed, a box may become a hit of
    the class in ``claims``. ``missed`` are the true boxes that no fixed box would hit.
    """

    matched: Matched
    kinds: list[str]
    claims: dict[int, str]
    missed: set[int]

    @classmethod
    def of(cls, truth: Any, predicted: Any) -> Self:
        matched = match(truth, predicted, (_FITS,))
        free = set(np.flatnonzero(matched.wanted).tolist()) - set(matched.taken[:, 0].tolist())
        labels, kinds, claims = np.array(truth["labels"], object), [], {}
        for place, label in enumerate(predicted["labels"]):
            kind, aim = "", -1
            if matched.fates[place, 0] == FALSE:
                kind, aim = _mistake(matched.overlaps[place] * matched.wanted, labels == label)
            if aim in free:
                free.remove(aim)
                claims[place] = labels[aim]
            kinds.append(kind)
        return cls(matched, kinds, claims, free)


def _mistake(ious: np.ndarray, alike: np.ndarray) -> tuple[str, int]:
    """Its kind, and the true box that it was after, or −1."""
    same, other = np.append(ious * alike, 0), np.append(ious * ~alike, 0)
    if _TOUCHES <= same.max() < _FITS:
        return BADLY_PLACED, int(same.argmax())
    if other.max() >= _FITS:
        return WRONG_CLASS, int(other.argmax())
    if same.max() >= _FITS:
        return DUPLICATE, -1
    return (WRONG_CLASS if other.max() >= _TOUCHES else BACKGROUND), -1


def mistakes_at(truth: Any, predicted: Any, threshold: float) -> Counter[str]:
    """Count one image's mistakes by kind, among the boxes that reach ``threshold``."""
    sure = sum(score >= threshold for score in predicted["scores"])
    kept = {key: predicted[key][:sure] for key in ("boxes", "labels", "scores")}
    judged = ImageMistakes.of(truth, kept)
    return Counter(filter(None, judged.kinds)) + Counter({MISSED: len(judged.missed)})


class RankedBoxes:
    """All boxes of a set, ranked, for scoring with any kinds of mistake fixed."""

    def __init__(self, truth: Any, predictions: Any) -> None:
        ranked, true = [], []
        for image, (actual, given) in enumerate(zip(truth, predictions, strict=True)):
            judged = ImageMistakes.of(actual, given)
            boxes = zip(given["scores"], given["labels"], judged.kinds, strict=True)
            for place, (score, label, kind) in enumerate(boxes):
                fate, claim = judged.matched.fates[place, 0], judged.claims.get(place)
                ranked.append((image, score, label, fate, kind, claim is not None, claim or label))
            wanted = np.flatnonzero(judged.matched.wanted)
            true += [(image, actual["labels"][place], place in judged.missed) for place in wanted]
        ranked.sort(key=lambda row: -row[1])
        self.count = len(truth)
        self.found, self.true = _columns(ranked, "ifUiU?U"), _columns(true, "iU?")

    def score(self, fixed: tuple[str, ...], weights: np.ndarray) -> tuple[float, np.ndarray]:
        """mAP, and each image's influence. A class with nothing left to find is perfect."""
        images, scores, labels, fates, kinds, claims, claimed = self.found
        owners, true, missed = self.true
        changed = np.isin(kinds, fixed)
        fates = np.where(changed, np.where(claims, HIT, IGNORED), fates)[:, None]
        labels, kept = np.where(changed, claimed, labels), ~(missed & (MISSED in fixed))
        by_class = {}
        for name in np.unique(true[kept]):
            rows = labels == name
            by_class[name] = Curve(
                images[rows], scores[rows], fates[rows], owners[kept & (true == name)]
            )
        if not by_class:
            return 1.0, np.zeros(self.count)
        curves, part = Curves(by_class, self.count), len(by_class) / len(np.unique(true))
        return 1 - part * (1 - curves.mean(weights)), part * curves.influence(weights)


def _columns(rows: list[tuple[Any, ...]], kinds: str) -> list[np.ndarray]:
    types = {"i": int, "f": float, "U": str, "?": bool}
    return [np.array([row[place] for row in rows], types[kind]) for place, kind in enumerate(kinds)]


def costs(truth: Any, predictions: Any, groups: np.ndarray | None = None) -> dict[str, Estimate]:
    """The mAP that each kind of mistake costs, with its interval."""
    fixes, sample = RankedBoxes(truth, predictions), Sample.of(len(truth), None, groups, 0)
    values = dict.fromkeys(KINDS, 0.0)
    influences = {kind: np.zeros(len(truth)) for kind in KINDS}
    for size in range(len(KINDS) + 1):
        for fixed in combinations(KINDS, size):
            score, influence = fixes.score(fixed, sample.weights)
            for kind in KINDS:
                inside = kind in fixed
                share = (1 if inside else -1) / (len(KINDS) * comb(len(KINDS) - 1, size - inside))
                values[kind] += share * score
                influences[kind] += share * influence
    estimates = {}
    for kind, value in values.items():
        draws = linear_draws(value, influences[kind], sample)
        low, high = np.quantile(draws, [0.025, 0.975]).clip(0, 1)
        estimates[kind] = Estimate(value, min(float(low), value), max(float(high), value))
    return estimates
