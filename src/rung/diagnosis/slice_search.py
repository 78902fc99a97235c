"""The search for slices whose error is higher than chance explains.

Every condition on one column is tried, and on each pair of the most telling columns (Chung et al.,
Slice Finder, 2019). The evidence for a slice is a log likelihood ratio. By Chernoff's bound, one of
``tried`` slices passes log(tried / α) by luck with a probability of α at most.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import log
from typing import Self

import numpy as np

from rung.diagnosis.conditions import Binned
from rung.metrics.metric import ratio
from rung.metrics.sample import Sample

ALPHA = 0.05 / 4  # Shared by classes, confused pairs, columns and pairs of columns.
MIN_EXAMPLES = 10
MAX_SHARE = 0.6
MIN_RATIO = 1.25
MAX_PAIRED_COLUMNS = 15
MAX_CANDIDATES = 100
MAX_SLICES = 10


@dataclass(frozen=True, eq=False)
class Losses:
    """Each example's error on a scale from 0 to 1, capped so that no outlier makes a slice."""

    values: np.ndarray
    sample: Sample
    mean: float
    dispersion: float

    @classmethod
    def of(cls, errors: np.ndarray, sample: Sample) -> Self:
        cap = np.quantile(errors[errors > 0], 0.98) if errors.any() else 1.0
        values = np.minimum(errors / cap, 1.0)
        mean = float(np.average(values, weights=sample.weights))
        variance = np.average((values - mean) ** 2, weights=sample.weights)
        dispersion = variance / (mean * (1 - mean)) if variance > 1e-12 else 1.0
        return cls(values, sample, mean, float(dispersion))

    @cached_property
    def amounts(self) -> np.ndarray:
        """What a slice sums, as [3, examples]: weights, their squares, and weighted errors."""
        weights = self.sample.weights
        return np.stack([weights, weights**2, weights * self.values])

    @cached_property
    def totals(self) -> np.ndarray:
        return self.amounts.sum(axis=1)

    def histogram(self, codes: np.ndarray, size: int) -> np.ndarray:
        return np.stack([np.bincount(codes, amount, size) for amount in self.amounts])

    def evidence(self, sums: np.ndarray, usual: float | None = None) -> np.ndarray:
        """How far the error of slices with these sums exceeds the ``usual``, or else the mean."""
        usual = self.mean if usual is None else usual
        size, error = ratio(sums[0] ** 2, sums[1], 0.0), ratio(sums[2], sums[0], 0.0)
        share = np.minimum(sums[0] / self.totals[0], 1 - 1e-9)
        # Counting the rest's lower error by its variance alone is cautious when errors are rare.
        scale = np.minimum(1 / (1 - share), 2.0)
        return (
            np.where(error > usual, size * _divergence(error, usual) * scale, 0.0) / self.dispersion
        )

    def slice_evidence(self, mask: np.ndarray, usual: np.ndarray | None = None) -> float:
        """The evidence for one slice, given each example's ``usual`` error, and counting groups."""
        weights, rows = self.sample.weights, np.flatnonzero(mask)
        sums = self.amounts[:, rows].sum(axis=1)
        level = None if usual is None or not sums[0] else weights[rows] @ usual[rows] / sums[0]
        evidence = float(self.evidence(sums, level))
        if evidence == 0 or self.sample.group_count == len(weights):
            return evidence
        pulls = (mask - sums[0] / self.totals[0]) * (self.values - self.mean)
        together, apart = np.sum(self.sample.by_group(pulls) ** 2), np.sum((weights * pulls) ** 2)
        return evidence / max(float(together / apart), 1.0)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A slice: a condition on each of one or two columns, and the ``bar`` for its evidence."""

    parts: tuple[tuple[Binned, int], ...]
    evidence: float
    bar: float

    def mask(self) -> np.ndarray:
        return np.logical_and.reduce([column.mask(condition) for column, condition in self.parts])

    def describe(self) -> str:
        return " and ".join(column.describe(condition) for column, condition in self.parts)


def evidence_threshold(tried: int) -> float:
    """The log likelihood ratio that a slice must pass when so many are ``tried``."""
    return log(max(tried, 1) / ALPHA)


def search(
    losses: Losses, columns: Sequence[Binned], *, pairs: bool = True
) -> tuple[list[Candidate], int]:
    """The slices that each add something to those before them, and how many were tried."""
    tried = sum(len(column.members) for column in columns)
    candidates: list[Candidate] = []
    strength = []
    for column in columns:
        sums = losses.histogram(column.codes, column.members.shape[1]) @ column.members.T
        evidence = _screen(losses, sums)
        strength.append(evidence.max(initial=0))
        candidates += _disjoint(column, evidence, evidence_threshold(tried))

    if pairs:
        # Columns are paired for their strength, so the bar allows for every pair that could be.
        coarse = np.array([column.coarse.sum() for column in columns])
        bar = evidence_threshold(int(coarse.sum() ** 2 - coarse @ coarse) // 2)
        strongest = np.sort(np.argsort(-np.array(strength), kind="stable")[:MAX_PAIRED_COLUMNS])
        for a, b in combinations(strongest, 2):
            candidates += _best_pair(losses, columns[a], columns[b], bar)
            tried += int(coarse[a] * coarse[b])
    return _distinct(losses, candidates), tried


def _screen(losses: Losses, sums: np.ndarray) -> np.ndarray:
    """The evidence, or zero for a slice that is tiny, most of the data, or barely worse."""
    weight, _, error = losses.totals
    rest = ratio(error - sums[2], weight - sums[0], np.inf)
    worthy = (
        (ratio(sums[0] ** 2, sums[1], 0.0) > MIN_EXAMPLES - 0.5)
        & (sums[0] <= MAX_SHARE * weight)
        & (ratio(sums[2], sums[0], 0.0) >= MIN_RATIO * rest)
    )
    return np.where(worthy, losses.evidence(sums), 0.0)


def _disjoint(column: Binned, evidence: np.ndarray, bar: float) -> Iterator[Candidate]:
    """A column's best few conditions that share no example."""
    for _ in range(4):
        if evidence.max(initial=0) <= bar:
            return
        best = int(evidence.argmax())
        yield Candidate(((column, best),), float(evidence[best]), bar)
        evidence = np.where((column.members & column.members[best]).any(axis=1), 0.0, evidence)


def _best_pair(losses: Losses, a: Binned, b: Binned, bar: float) -> Iterator[Candidate]:
    height, width = a.members.shape[1], b.members.shape[1]
    table = losses.histogram(a.codes * width + b.codes, height * width).reshape(3, height, width)
    evidence = _screen(losses, a.members[a.coarse] @ table @ b.members[b.coarse].T)
    if evidence.max(initial=0) > bar:
        i, j = np.unravel_index(evidence.argmax(), evidence.shape)
        parts = (a, int(np.flatnonzero(a.coarse)[i])), (b, int(np.flatnonzero(b.coarse)[j]))
        yield Candidate(parts, float(evidence[i, j]), bar)


def _distinct(losses: Losses, candidates: list[Candidate]) -> list[Candidate]:
    """From the strongest down, keep a slice if those kept so far do not explain its error.

    A pair must be a tenth stronger to come before one column, which is easier to act on.
    """
    ranked = sorted(candidates, key=lambda c: (c.bar - c.evidence) / 1.1 ** len(c.parts))
    strata = np.zeros(len(losses.values), np.intp)
    usual, kept, masks = None, [], list[np.ndarray]()
    for candidate in ranked[:MAX_CANDIDATES]:
        mask = candidate.mask()
        if any(np.count_nonzero(mask & old) > np.count_nonzero(mask | old) / 2 for old in masks):
            continue
        if losses.slice_evidence(mask, usual) <= candidate.bar:
            continue
        kept.append(candidate)
        masks.append(mask)
        if len(kept) == MAX_SLICES:
            break
        strata = 2 * strata + mask
        sums = losses.histogram(strata, 0)
        usual = ratio(sums[2], sums[0], 0.0)[strata]
    return kept


def _divergence(share: np.ndarray, usual: float) -> np.ndarray:
    """The Kullback-Leibler divergence between two Bernoulli distributions."""
    share, base = np.clip(share, 1e-12, 1 - 1e-12), min(max(usual, 1e-12), 1 - 1e-12)
    return share * np.log(share / base) + (1 - share) * np.log((1 - share) / (1 - base))
