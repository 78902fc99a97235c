"""Stratified, grouped and chronological splits of examples into parts of given shares.

Whole groups are lined up, and the line is cut. It runs from the oldest to the newest, or else is
shuffled so that each stratum is spread evenly along it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rung.core.errors import RungError

MAX_IN_RARE_CLASS = 2


@dataclass(frozen=True, eq=False)
class Units:
    """Examples that must stay together, and how many of each stratum every unit holds."""

    unit_of: np.ndarray  # [examples]
    sizes: np.ndarray  # [units]
    pair_units: np.ndarray  # the pairs of a unit and a stratum that occur: [pairs]
    pair_strata: np.ndarray
    pair_sizes: np.ndarray

    def holding(self, strata: np.ndarray) -> np.ndarray:
        """The mask of the units that hold any of the masked strata."""
        return np.bincount(self.pair_units, strata[self.pair_strata], len(self.sizes)) > 0

    @cached_property
    def stratum_sizes(self) -> np.ndarray:
        return np.bincount(self.pair_strata, self.pair_sizes)

    def leading_strata(self) -> np.ndarray:
        """For each unit, the stratum of which it holds the largest share."""
        shares = self.pair_sizes / self.stratum_sizes[self.pair_strata]
        largest = np.zeros(len(self.sizes))
        np.maximum.at(largest, self.pair_units, shares)
        is_leader = shares == largest[self.pair_units]
        strata = np.zeros(len(self.sizes), dtype=np.intp)
        np.maximum.at(strata, self.pair_units[is_leader], self.pair_strata[is_leader])
        return strata

    def deal(self, shares: np.ndarray, first: np.ndarray, kept: int, seed: int) -> np.ndarray:
        """Each unit's part. The units ``first`` lead the line, and part 0 gets ``kept`` or more.

        A few uneven groups seldom fall well at once, so the best of several shuffles is taken.
        """
        rng = np.random.default_rng(seed)
        grouped = len(self.sizes) < len(self.unit_of)
        tries = np.clip(100_000 // len(self.pair_units), 1, 100) if grouped else 1
        totals = self.stratum_sizes
        strata = self.leading_strata()

        def attempt() -> np.ndarray:
            line = np.argsort(_spread(strata, self.sizes, rng) - first, kind="stable")
            parts = np.empty(len(line), dtype=np.intp)
            parts[line] = _cut(self.sizes[line], shares, kept)
            return parts

        def chi_squared(parts: np.ndarray) -> float:
            expected = np.outer(shares, totals).ravel()
            cells = parts[self.pair_units] * len(totals) + self.pair_strata
            observed = np.bincount(cells, self.pair_sizes, len(expected))
            return np.sum((observed - expected) ** 2 / expected)

        return min((attempt() for _ in range(tries)), key=chi_squared)


@dataclass(frozen=True, eq=False)
class Splitter:
    """Makes stratified, grouped or chronological hold-out sets and folds.

    Cuts any subset of the examples, looking at nothing outside that subset.
    """

    strata: np.ndarray | None
    groups: np.ndarray | None
    times: np.ndarray | None
    seed: int

    def hold_out(
        self, rows: np.ndarray, held: Sequence[float], least_kept: int = 1
    ) -> list[np.ndarray]:
        """The rows that are kept, then a part for each share ``held``. The last may be empty."""
        shares = np.array([1 - sum(held), *held])
        if self.times is not None:
            moments = _moments(self.times[rows], self._group_codes(rows))
            parts = _cut(np.bincount(moments), shares, least_kept)[moments]
        else:
            units = self._units(rows)
            pinned = self._pin(units, held)
            kept = max(least_kept, int(pinned.sum()))
            parts = units.deal(shares, pinned, kept, self.seed)[units.unit_of]
        return [rows[parts == part] for part in range(len(shares))]

    def fold(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
        """Cut ``rows`` into up to ``count`` cross-validation folds."""
        if self.times is not None:
            moments = _moments(self.times[rows], self._group_codes(rows))
            count = min(count, moments.max() + 1)
            parts = _cut(np.bincount(moments), np.full(count, 1 / count), 1)[moments]
            return tuple(rows[parts == part] for part in range(count))
        units = self._units(rows)
        count = min(count, len(units.sizes))
        large = units.sizes > len(rows) / count
        parts = units.deal(np.full(count, 1 / count), large, 1, self.seed)[units.unit_of]
        return tuple(rows[parts == part] for part in range(count))

    def method(self, rows: np.ndarray) -> str:
        stratified = self.strata is not None and np.ptp(self.strata[rows]) > 0
        order = "by time" if self.times is not None else "stratified" if stratified else "shuffled"
        grouped = self.groups is not None and _repeats(self.groups[rows])
        return f"{order}, grouped" if grouped else order

    def refusal(self, rows: np.ndarray) -> RungError:
        """The error that says why none of ``rows`` can be held out."""
        if len(rows) == 1:
            cause, flag = "there is only 1 sample", "more examples"
        elif self._group_codes(rows).max() == 0:
            cause, flag = "they are identical or all in one group", "another --group column"
        elif self.times is not None:
            cause, flag = "they, or their groups, all end at one time", "another --time column"
        else:
            cause = "each is needed in training for a class that has only one or two"
            flag = "more examples of each class"
        return RungError(
            f"No examples can be held out to judge the model: {cause}. "
            f"Give {flag}, or a dev set of your own with --dev."
        )

    def _group_codes(self, rows: np.ndarray) -> np.ndarray:
        return np.arange(len(rows)) if self.groups is None else codes_of(self.groups[rows])

    def _units(self, rows: np.ndarray) -> Units:
        unit_of = self._group_codes(rows)
        strata = np.zeros_like(unit_of) if self.strata is None else codes_of(self.strata[rows])
        width = strata.max() + 1
        pairs, sizes = np.unique(unit_of * width + strata, return_counts=True)
        return Units(unit_of, np.bincount(unit_of), pairs // width, pairs % width, sizes)

    def _pin(self, units: Units, held: Sequence[float]) -> np.ndarray:
        """The units that are not to be held out.

        Those with a rare class never are. Nor, where enough others remain, are those that would
        overfill a part or take a whole class with them.
        """
        count = len(units.unit_of)
        pinned = units.holding(units.stratum_sizes <= MAX_IN_RARE_CLASS)
        if len(units.stratum_sizes) == 1:
            pinned[:] = False
        sole = units.holding(np.bincount(units.pair_strata) == 1)
        for wish in (units.sizes > max(held) * count, sole):
            rest = units.sizes[~(pinned | wish)]
            if len(rest) >= len(held) and rest.sum() >= sum(held) * count:
                pinned = pinned | wish
        return pinned


def codes_of(values: np.ndarray) -> np.ndarray:
    """Numbers from zero in order of first appearance, so that the values' names do not matter."""
    names, inverse = np.unique(values, return_inverse=True)
    first = np.full(len(names), len(values))
    np.minimum.at(first, inverse, np.arange(len(values)))
    is_first = np.zeros(len(values), dtype=bool)
    is_first[first] = True
    return (is_first.cumsum() - 1)[first][inverse]


def _repeats(values: np.ndarray) -> bool:
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


def _moments(times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The rank of the latest time in each example's group. A missing time is the oldest."""
    known = times == times
    ranks = np.zeros(len(times), dtype=np.intp)
    ranks[known] = np.unique(times[known], return_inverse=True)[1]
    latest = np.zeros(groups.max() + 1, dtype=np.intp)
    np.maximum.at(latest, groups, ranks)
    return (np.cumsum(np.bincount(latest) > 0) - 1)[latest][groups]


def _spread(strata: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random place from 0 to 1 for each unit, such that every stratum covers the range evenly."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    strata, sizes = strata[order], sizes[order]
    totals = np.bincount(strata, sizes)
    ends = sizes.cumsum() - (totals.cumsum() - totals)[strata]
    places = np.empty(len(order))
    places[order] = (ends - sizes * rng.random(len(totals))[strata]) / totals[strata]
    return places


def _cut(sizes: np.ndarray, shares: np.ndarray, kept: int) -> np.ndarray:
    """The part of each unit in a line. The first gets ``kept`` or more, and the rest one or more.

    Each cut aims at its share of what is left, so one large unit does not starve the next part.
    """
    edges = np.append(0, sizes.cumsum())
    parts = np.full(len(sizes), len(shares) - 1)
    start = 0
    for part, share in enumerate(shares[:-1]):
        aim = edges[start] + (edges[-1] - edges[start]) * share / shares[part:].sum()
        nearest = int(np.abs(edges - aim).argmin())
        latest = len(sizes) - (len(shares) - 1 - part)
        stop = min(max(min(nearest, latest), start + (1 if part else kept)), len(sizes))
        parts[start:stop] = part
        start = stop
    return parts
