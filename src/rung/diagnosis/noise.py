"""Label noise: the rate of wrong labels, from how often a model finds a label implausible.

Classes that overlap give fewer surprises the surer the model is. Wrong labels do not care how sure
it is, so they leave a floor under the rate of surprises. The floor is the rate in a prefix of the
ranking (Garg et al., Mixture Proportion Estimation and PU Learning, 2021), and Bayes' rule then
gives each label's chance of being wrong: the floor over the rate at its plausibility. A few dozen
surprises show no floor reliably, so there the chances come from a model with two unknowns.

Each label that the model would not have given is ranked by how implausible it is. The chance that
it is the true one falls with that rank, at an unknown speed. An unknown share of the labels is
then changed at random. The chances are averaged over the posterior of both. Few examples cannot
tell wrong labels from hard ones, and then the prior keeps the chances low. Ranks make this
independent of how well the model is calibrated.
"""

from dataclasses import dataclass, replace
from math import isqrt, log, sqrt

import numpy as np

from rung.core.records import Estimate
from rung.metrics.intervals import Z

PREFIXES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
MAX_CELLS = 1_000_000
MAX_PAIRS = 12
SURPRISES_FOR_A_FLOOR = 200
"""With so many, the floor and the model of ``label_posterior`` count alike in the scores."""
FLAT = 1.35
KINK = 0.25
MIN_R2 = 0.3
CLEAR_R2 = 0.38
CLEAR_PAIR_R2 = 0.6
CERTAIN_R2 = 0.75
MIN_PAIR_RATE, MIN_FLIPPED = 0.08, 5
LEVEL = 0.7
HIGH_FLOOR, HIGH_FLOOR_R2 = 0.1, 0.55
MIN_SUREST, MAX_PROBABLE = 0.08, 0.26
_SHARES = np.append(0, 0.003 - 0.07 * np.log(1 - np.linspace(0, 0.99, 20)))
"""No wrong labels, or the quantiles of an exponential prior with a mean of about 7%."""
_PRIOR = np.append(0.5, np.full(20, 0.5 / 20))
_SPEEDS = np.geomspace(0.7, 100, 18)
_HARD = 0.004
"""About twice the share of examples that surprise even a very good model, at any rank."""
_MAX_CELLS, _MIN_EXAMPLES = 50_000, 200


def wrong_label_chances(
    labels: np.ndarray, logs: np.ndarray, clustering: float, seed: int
) -> np.ndarray:
    """The posterior probability that each label is wrong.

    ``logs`` [examples, classes] are log probabilities. So many as ``clustering`` of the labels
    count as one. A label that is the prediction has no chance.
    """
    count, classes = logs.shape
    margins = logs.max(axis=1, keepdims=True) - logs
    chances = np.zeros(count)
    if not len(surprising := np.flatnonzero(margins[np.arange(count), labels] > 0)):
        return chances
    most = max(_MAX_CELLS // classes, _MIN_EXAMPLES)
    rows = np.random.default_rng(seed).permutation(count)[:most]
    known = np.sort(margins[rows][margins[rows] > 0])

    ranks = _ranks(margins[rows], known)
    fits = np.array([np.log(np.add(*_joint(labels[rows], ranks, s))).sum(0) for s in _SPEEDS])
    posterior = np.exp((fits - fits.max()) / clustering) * _PRIOR
    posterior /= posterior.sum()

    ranks = _ranks(margins[surprising], known)
    for speed, weights in zip(_SPEEDS, posterior, strict=True):
        if weights.sum() > 1e-3:
            right, wrong = _joint(labels[surprising], ranks, speed)
            chances[surprising] += wrong / (right + wrong) @ weights
    return chances


def _ranks(margins: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The share of the ``known`` margins that are larger, and one for the prediction itself."""
    smaller = (np.searchsorted(known, margins) + np.searchsorted(known, margins, "right")) / 2
    return np.where(margins > 0, 1 - (smaller + 0.5) / (len(known) + 1), 1.0)


def _joint(labels: np.ndarray, ranks: np.ndarray, speed: float) -> tuple[np.ndarray, np.ndarray]:
    """[examples, shares]: the joint chance of each label and its being right, or wrong."""
    others = ranks.shape[1] - 1
    odds = np.exp(-speed * np.sqrt(-np.log(ranks))) + _HARD * ranks / others
    true = (odds[np.arange(len(labels)), labels] / odds.sum(axis=1))[:, None]
    return true * (1 - _SHARES), (1 - true) * _SHARES / others


@dataclass(frozen=True)
class NoiseFloor:
    """The rate of surprises where they are least expected.

    It is ``flat`` if it has stopped falling in the least plausible half, and ``kinked`` if the
    examples suffice to show that it falls far more slowly there than in the other half.
    ``surest`` is the low end of the rate in the least plausible quarter, or zero if it is still
    falling there.
    """

    rate: Estimate
    flat: bool
    kinked: bool
    surest: float = 0.0

    def is_significant(self, r2: float, least: float) -> bool:
        """Whether this is a floor, and no mere stretch of a slow decline.

        Give the ``r2`` at the low end of the rate, since too high a rate flatters it.
        """
        return self.flat and r2 >= (least if self.kinked else CERTAIN_R2)


@dataclass(frozen=True)
class Flip:
    """A share ``rate`` of the examples of class ``true`` carry the label ``given``."""

    true: int
    given: int
    rate: Estimate
    examples: float


@dataclass(frozen=True, eq=False)
class Noise:
    """The estimate of one target's wrong labels.

    They are ``significant`` if the data shows that they are more than hard cases, and ``possible``
    if it looks so, but the examples are too few to be sure. They are ``probable`` if even the
    surest predictions are often contradicted, which hard cases seldom bring about.

    ``scores`` is each label's chance of being wrong. Where scores tie, lower ``plausibility`` comes
    first. ``suggested`` is the likeliest other label.
    """

    share: Estimate
    significant: bool
    possible: bool
    scores: np.ndarray
    plausibility: np.ndarray
    suggested: np.ndarray
    flips: tuple[Flip, ...] = ()
    probable: bool = False


def class_noise(
    labels: np.ndarray, probabilities: np.ndarray, groups: np.ndarray | None, seed: int
) -> Noise:
    """Estimate the label noise of a class target, and score each label.

    The model is of labels changed at random and, on top of them, classes that are often given one
    other class's label.
    """
    count, classes = probabilities.shape
    everyone = np.arange(count)
    others = probabilities.copy()
    others[everyone, labels] = -1
    rivals = others.argmax(axis=1)
    plausibility = _log(probabilities[everyone, labels]) - _log(others[everyone, rivals])

    rows = np.random.default_rng(seed).permutation(count)[: max(MAX_CELLS // classes, 1)]
    logs = np.sort(_log(probabilities[rows]), axis=1)
    cells = Cells(np.sort(logs[:, :-1] - logs[:, -1:], axis=None), count / len(rows))
    surprising = plausibility < 0
    floor = cells.floor(plausibility[surprising], clustering := _clustering(groups, surprising))
    share = _scale_rate(floor.rate, classes - 1)
    r2 = _r2(labels[rows], probabilities[rows], share.low)
    scores = cells.scores(plausibility, floor.rate.value, 1 - share.value) * (r2 >= MIN_R2)
    trust = 1 - 1 / (1 + (surprising.sum() / clustering / SURPRISES_FOR_A_FLOOR) ** 2)
    chances = wrong_label_chances(labels, _log(probabilities), clustering, seed)
    scores = trust * scores + (1 - trust) * chances
    even = floor.flat and (classes > 2 or _both_ways(labels, probabilities, share))
    high = share.low >= HIGH_FLOOR and r2 >= HIGH_FLOOR_R2
    significant = even and (floor.is_significant(r2, CLEAR_R2) or high)
    # Between two classes, a floor near one half is no different from classes that barely differ.
    probable = even and r2 >= MIN_R2 and share.value <= MAX_PROBABLE
    probable &= floor.surest * (classes - 1) >= MIN_SUREST
    possible = probable or (floor.flat and r2 >= CLEAR_R2)
    noise = Noise(share, significant, possible, scores, plausibility, rivals, probable=probable)
    if classes > 2 and r2 < MIN_R2:
        return noise
    return _with_flips(noise, labels, probabilities, groups, clear=r2 >= CERTAIN_R2)


@dataclass(frozen=True, eq=False)
class Cells:
    """The sorted plausibility of every label that the model would not have given.

    Plausibility is the log of its probability over that of the prediction. Each cell stands for
    ``scale`` of them. A hit is a cell that is its example's label.
    """

    plausibility: np.ndarray
    scale: float = 1.0

    def within(self, edges: np.ndarray, hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hits and the cells up to each edge."""
        cells = np.searchsorted(self.plausibility, edges, side="right") * self.scale
        return np.searchsorted(np.sort(hits), edges, side="right"), cells

    def floor(self, hits: np.ndarray, clustering: float) -> NoiseFloor:
        """The noise floor: the rate in the longest prefix that no shorter one clearly undercuts."""
        places = (np.array(PREFIXES) * (len(self.plausibility) - 1)).astype(int)
        counts, cells = (n / clustering for n in self.within(self.plausibility[places], hits))
        rates = counts / cells
        ceilings = np.minimum.accumulate(
            [wilson(h, c, z=2.5).high for h, c in zip(counts, cells, strict=True)]
        )
        best = np.flatnonzero(rates[:-1] <= ceilings[:-1])[-1]
        rate = wilson(counts[best], cells[best])
        quarter, half, whole = cells[-3:]
        if half < 1.5 * quarter or whole <= half:  # Ties, as in rounded probabilities, hide a fall.
            return NoiseFloor(rate, flat=False, kinked=False)
        first, (second, rest) = rates[-3], np.diff(counts[-3:]) / np.diff(cells[-3:])
        doubt = sqrt(2 * rates[-2] * (1 - rates[-2]) / quarter)
        flat = second <= FLAT * rate.value + doubt
        fall = max(second - first, 0) + 1.5 * doubt
        kinked = fall <= KINK * (rest - first) and first >= LEVEL * rate.value
        surest = wilson(counts[-3], quarter).low if second <= FLAT * first else 0.0
        return NoiseFloor(rate, bool(flat), bool(kinked), surest)

    def scores(self, plausibility: np.ndarray, floor: float, ceiling: float) -> np.ndarray:
        """Each label's chance of being wrong, if the rate of hits runs from floor to ceiling."""
        hits = np.sort(plausibility[plausibility < 0])
        if not (len(hits) and 0 < floor < ceiling):
            return np.zeros(len(plausibility))
        from scipy.optimize import isotonic_regression  # scikit-learn's is slow to import

        bins = np.array_split(hits, min(isqrt(len(hits)) // 2 + 1, 40))
        edges, kept = np.unique([*(part[-1] for part in bins[:-1]), 0.0], return_index=True)
        counts, cells = np.diff(self.within(edges, hits), prepend=0)
        cells = cells.clip(1e-9)  # A bin may have no cells, and its weight must be positive.
        rates = isotonic_regression(counts / cells, weights=cells).x.clip(floor, ceiling)
        centres = np.array([np.median(bins[index]) for index in kept])
        rate = np.exp(np.interp(plausibility, centres, np.log(rates)))
        chances = floor * (ceiling - rate) / (ceiling - floor) / rate
        # The floor is known only to its standard error, and the more plausible labels lie above it.
        doubt = np.searchsorted(hits, plausibility, side="right") / len(hits) / sqrt(len(hits) + 4)
        return np.where(plausibility < 0, chances * (1 - doubt), 0.0)


def _both_ways(labels: np.ndarray, probabilities: np.ndarray, share: Estimate) -> bool:
    """Random errors strike both of two classes. A floor under one alone may be its nature."""
    lean = probabilities[:, 1] - probabilities[:, 0]
    for side, sureness in enumerate((-lean, lean)):
        if (sureness > 0).any():
            wrong = labels[sureness >= np.median(sureness[sureness > 0])] != side
            if (
                wrong.mean() < 0.6 * share.value
                and wilson(wrong.sum(), len(wrong)).high < share.high
            ):
                return False
    return True


def _with_flips(
    noise: Noise,
    labels: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray | None,
    *,
    clear: bool,
) -> Noise:
    """Try the commonest confusions, each as a task of two classes with a floor on either side.

    Where the other classes are ``clear``, it is enough that a pair's surest predictions fail.
    """
    classes = probabilities.shape[1]
    predicted = probabilities.argmax(axis=1)
    pairs, counts = np.unique(
        (predicted * classes + labels)[predicted != labels], return_counts=True
    )
    chance = noise.share.value / (classes - 1)
    scores, flips = noise.scores, []
    for pair in pairs[np.argsort(-counts, kind="stable")[:MAX_PAIRS]]:
        true, given = divmod(int(pair), classes)
        rows = np.flatnonzero(np.isin(predicted, (true, given)) & np.isin(labels, (true, given)))
        lean = _log(probabilities[rows, given]) - _log(probabilities[rows, true])
        marked = labels[rows] == given
        if not ((lean < 0).any() and (lean > 0).any()):
            continue
        cells, hits = Cells(np.sort(lean[lean < 0])), marked & (lean < 0)
        floor = cells.floor(lean[hits], _clustering(groups, rows[hits]))
        back = Cells(np.sort(-lean[lean > 0])).floor(-lean[~marked & (lean > 0)], 1).rate
        # One pair in many stands out by luck, so the bar rises with the number of pairs.
        anchors = np.sum(lean < 0) / 2
        lowest = wilson(floor.rate.value * anchors, anchors, z=2 * sqrt(log(classes))).low
        least = max(MIN_PAIR_RATE, 2 * chance)
        plain = clear and classes > 2 and floor.flat and floor.surest >= least
        # A rate of a half or more shows a model that leans the wrong way, and no floor.
        if floor.rate.value >= 0.5 or floor.rate.value * np.sum(lean < 0) < MIN_FLIPPED:
            continue
        if not plain and min(lowest, floor.rate.low) < least:
            continue
        r2 = _pair_r2(marked, lean, (floor.rate.low + floor.rate.value) / 2, back.low)
        if not (plain or floor.is_significant(r2, CLEAR_PAIR_R2)):
            continue
        flips.append(Flip(true, given, floor.rate, floor.rate.value * np.sum(lean < 0)))
        pair_scores = cells.scores(np.where(marked, lean, 0.0), floor.rate.value, 1 - back.value)
        scores = scores.copy()
        scores[rows] = np.maximum(scores[rows], pair_scores)
    if not flips:
        return noise
    extra = sum(flip.examples * (1 - chance / flip.rate.value) for flip in flips)
    wrong = noise.share.value * len(labels) + extra
    spread = wilson(wrong / 2, len(labels) / 2)  # A floor rests on half of the examples at most.
    return replace(noise, share=spread, significant=True, scores=scores, flips=tuple(flips))


def _r2(labels: np.ndarray, probabilities: np.ndarray, share: float) -> float:
    """The part of the true classes' variance that the model explains, if ``share`` are wrong.

    A model with little skill is surprised at much the same rate everywhere, which is no floor.
    """
    classes = probabilities.shape[1]
    frequencies = np.bincount(labels, minlength=classes) / len(labels)
    centred = probabilities - probabilities.mean(axis=0)
    covariance = centred[np.arange(len(labels)), labels].mean()
    variance = np.square(centred).sum(axis=1).mean()
    possible = np.square(1 - share) + share**2 / (classes - 1) - frequencies @ frequencies
    if min(covariance, variance, possible) <= 0 or share >= 0.6 * (1 - 1 / classes) + 0.05:
        return 0.0
    return float(covariance**2 / variance / possible)


def _pair_r2(marked: np.ndarray, lean: np.ndarray, forth: float, back: float) -> float:
    """``_r2`` for two classes, whose labels are wrong at the rates ``forth`` and ``back``."""
    mean = marked.mean()
    possible = (mean - forth) * (1 - back - mean)
    if possible <= 0 or forth + back > 0.8:
        return 0.0
    bins = np.array_split(marked[np.argsort(lean, kind="stable")], min(10, len(marked)))
    explained = sum(len(part) * (part.mean() - mean) ** 2 for part in bins) / len(marked)
    return float((explained - len(bins) * mean * (1 - mean) / len(marked)) / possible)


def wilson(hits: float, trials: float, z: float = Z) -> Estimate:
    """Wilson's score interval for a proportion."""
    hits = min(hits, trials)
    centre = (hits + z**2 / 2) / (trials + z**2)
    arm = z * sqrt(hits * (1 - hits / trials) + z**2 / 4) / (trials + z**2)
    return Estimate(float(hits / trials), max(float(centre - arm), 0.0), float(centre + arm))


def _scale_rate(rate: Estimate, factor: float) -> Estimate:
    return Estimate(*(min(factor * value, 1.0) for value in (rate.value, rate.low, rate.high)))


def _clustering(groups: np.ndarray | None, hits: np.ndarray) -> float:
    """How many hits come together: those of one group count as one."""
    if groups is None or not len(chosen := groups[hits]):
        return 1.0
    sizes = np.unique(chosen, return_counts=True)[1]
    expected = len(chosen) * np.sum(np.unique(groups, return_counts=True)[1] ** 2.0)
    return max(float(sizes @ sizes / len(chosen) - expected / len(groups) ** 2), 1.0)


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-300, dtype=np.float64))
