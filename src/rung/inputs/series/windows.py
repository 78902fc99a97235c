"""The features of a forecast: what was known at its origin, scaled by the window before it.

A forecast is ``base + unit * correction``, and a network gives the correction. ``base`` is the
seasonal naive forecast or, with no season, that of exponential smoothing. ``unit`` is the naive
forecast's mean error over the window. Every statistic here runs forward in time and stays within
its series, so none can hold a later value.

An export includes this file, which therefore needs only NumPy and pandas.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

STATISTICAL = 3
"""The first features are the corrections that statistical forecasts would make: exponential
smoothing, the mean of the latest values in the same phase, and the mean of the window."""
PATCHES, CHANNELS = 24, 3
LIMIT = 20.0
_FEW_CHANGES = 4
_RECENT = 6
_MONDAY = 4 * 86_400
SMOOTHERS = np.array(
    [
        (level, trend, season)
        for level in (0.03, 0.15, 0.45, 0.9)
        for trend in (0, 0.02, 0.1)
        for season in (0.08, 0.35)
    ]
)


@dataclass(frozen=True)
class WindowSpec:
    """What a run has learned about its series.

    ``season`` is 1 and ``long_season`` is 0 where there is none. With a ``log_offset``, values are
    modelled as log(value + log_offset), mirrored below zero. A series too short to show its own
    unit gets ``change`` times its level, and no unit is below ``min_unit``. ``cycles`` are lengths
    of time whose phase is a feature, and ``clocks`` are such lengths, each with the number of codes
    that it is cut into. ``deviations`` says how much each known column, and then each past one,
    varies within a series.
    """

    horizon: int
    season: int = 1
    long_season: int = 0
    nonnegative: bool = False
    log_offset: float = 0.0
    change: float = 0.1
    min_unit: float = 0.0
    cycles: tuple[float, ...] = ()
    clocks: tuple[tuple[float, int], ...] = ()
    deviations: tuple[float, ...] = ()

    @property
    def repeats(self) -> int:
        """How many seasons the features look back."""
        return 12 if self.season == 1 else 14 if self.long_season else 6

    @property
    def window(self) -> int:
        """The periods over which the level and the unit are measured."""
        return max(self.season * (7 if self.long_season and self.season > 1 else 3), 26)

    @property
    def patch(self) -> int:
        """The periods in each of a sequence model's steps."""
        return min(-(-2 * self.window // PATCHES), 32)

    @property
    def damping(self) -> float:
        return 0.9 if self.long_season and self.season > 1 else 0.98


class Features(NamedTuple):
    """A network's inputs, and the ``anchor``: the naive forecast, the unit, the base, and 1 if the
    forecast cannot be negative."""

    numbers: np.ndarray
    codes: np.ndarray
    anchor: np.ndarray


def holt_winters(
    values: np.ndarray,
    positions: np.ndarray,
    smoothers: np.ndarray,
    damping: float,
    work: np.ndarray,
    states: np.ndarray,
) -> None:
    """Fill ``states`` with the level, the trend and the seasonal term after each value.

    Each of the ``smoothers`` runs damped Holt-Winters (Hyndman and Athanasopoulos, Forecasting:
    Principles and Practice, chapter 8). They are averaged, weighted by their recent errors, so
    nothing is fitted and a new series needs no training. ``work`` is ``[season + 3, smoothers]``.
    """
    season, count = len(work) - 3, len(smoothers)
    level, trend, error = work[season], work[season + 1], work[season + 2]
    memory, total = max(4 * season, 48), 0.0
    for cell in range(len(values)):
        position, value = positions[cell], values[cell]
        phase = position % season
        if position < season:
            total = value + (total if position else 0.0)
            states[cell, 0] = total / (position + 1)
            for k in range(count):
                level[k], trend[k], error[k] = states[cell, 0], 0.0, 0.0
                for earlier in range(season if position == season - 1 else 0):
                    work[earlier, k] = values[cell - position + earlier] - level[k]
            continue
        least = np.inf
        for k in range(count):
            miss = value - (level[k] + damping * trend[k] + work[phase, k])
            rate = max(smoothers[k, 0], 1 / (position + 1))
            level[k] += damping * trend[k] + rate * miss
            trend[k] = damping * trend[k] + smoothers[k, 0] * smoothers[k, 1] * miss
            if season > 1:
                seasonal_rate = max(smoothers[k, 2], 1 / (position // season + 1))
                work[phase, k] += seasonal_rate * (1 - rate) * miss
            error[k] = error[k] * (1 - 1 / memory) + abs(miss)
            least = min(least, error[k])
        evidence, weights = min(position - season + 1, memory) / 2, 0.0
        for k in range(count):
            weight = np.exp(-evidence * (error[k] - least) / (least + 1e-30))
            weights += weight
            states[cell, 0] += weight * level[k]
            states[cell, 1] += weight * trend[k]
            states[cell, 2] += weight * work[phase, k]
        for part in range(3):
            states[cell, part] /= weights


class Windows:
    """Series end to end, ready to give the features of any cell from any earlier origin.

    ``lengths`` counts each series' cells, and the other arrays have an entry for each cell. NaN is
    a missing number, and -1 an unknown code. ``known`` and ``past`` are standardised columns, and
    with the two arrays of codes they are ``[columns, cells]``.
    """

    def __init__(
        self,
        spec: WindowSpec,
        lengths: np.ndarray,
        values: np.ndarray,
        times: np.ndarray,
        known: np.ndarray,
        past: np.ndarray,
        known_codes: np.ndarray,
        past_codes: np.ndarray,
        smooth: Callable[..., None] = holt_winters,
    ) -> None:
        self.spec, self.times, self.known_codes = spec, times, known_codes
        self.series = np.repeat(np.arange(len(lengths)), lengths)
        cells = np.arange(len(values))
        self.positions = cells - (np.cumsum(lengths) - lengths)[self.series]
        self.observed = ~np.isnan(values)
        latest = self._latest(np.where(self.observed, cells, np.nan))
        self.last_observed = np.where(np.isnan(latest), cells, latest).astype(np.int64)
        self.nonnegative = spec.nonnegative & (self._cumulate(values < 0) == 0)
        self.sources = self._sources()
        self.values = np.nan_to_num(self.transform(values)[self.sources])
        self.sums, self.counts = self._cumulate(self.values), self._cumulate(self.observed)
        self.level = self._mean(self.sums, cells, spec.window)
        self.changes = self._changes()
        self.spread, self.error = self._scales(cells)
        # Logarithms are on one scale already, on which a column has a like effect on all series.
        self.unit = np.full(len(cells), spec.change) if spec.log_offset else self.error
        self.states = np.zeros((len(values), 3))
        work = np.zeros((spec.season + 3, len(SMOOTHERS)))
        smooth(self.values, self.positions, SMOOTHERS, spec.damping, work, self.states)
        self.known = [self._column(self._typical(column, cells)) for column in known]
        self.past = [self._column(np.nan_to_num(self._latest(column))) for column in past]
        self.past_codes = [
            np.nan_to_num(self._latest(np.where(codes < 0, np.nan, codes)), nan=-1).astype(np.int32)
            for codes in past_codes
        ]

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Values on the scale on which they are modelled."""
        if not (offset := self.spec.log_offset):
            return values
        logarithms = np.log(np.abs(values) + offset)
        return np.where(values < 0, 2 * np.log(offset) - logarithms, logarithms)

    def _cumulate(self, values: np.ndarray) -> np.ndarray:
        return pd.Series(values, dtype=float).groupby(self.series).cumsum().to_numpy()

    def _latest(self, values: np.ndarray) -> np.ndarray:
        return pd.Series(values, dtype=float).groupby(self.series).ffill().to_numpy()

    def _sum(self, sums: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
        """The total of the ``count`` cells up to each of ``ends``, from their running ``sums``."""
        earlier = np.where(self.positions[ends] >= count, sums[np.maximum(ends - count, 0)], 0)
        return sums[ends] - earlier

    def _mean(self, sums: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
        return self._sum(sums, ends, count) / np.minimum(self.positions[ends] + 1, count)

    def _sources(self) -> np.ndarray:
        """The cell that stands in for each: itself, the last value in its phase, or the last."""
        cells = np.arange(len(self.series))
        own = pd.Series(np.where(self.observed, cells, np.nan))
        phases = self.series * self.spec.season + self.positions % self.spec.season
        sources = own.groupby(phases).ffill().fillna(own.groupby(self.series).ffill())
        return np.where(sources.isna(), cells, sources).astype(np.int64)

    def _changes(self) -> tuple[np.ndarray, np.ndarray]:
        """Running totals of the size of the changes over one season, and of their number."""
        counted = self.observed & (self.positions >= self.spec.season)
        sizes = np.where(counted, np.abs(self.values - np.roll(self.values, self.spec.season)), 0)
        return self._cumulate(sizes), self._cumulate(counted)

    def _scales(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean distance from the level, and the mean seasonal change, up to each cell."""
        spec, (sizes, counts) = self.spec, self.changes
        size = 1.0 if spec.log_offset else np.abs(self.level)
        distances = self._cumulate(np.abs(self.values - self.level))
        spread = self._mean(distances, cells, spec.window) + 1e-4 * size + 1e-12
        count = self._sum(counts, cells, spec.window)
        lacking = np.maximum(_FEW_CHANGES - count, 0)
        guess = lacking * np.maximum(spread, spec.change * size)
        unit = (self._sum(sizes, cells, spec.window) + guess) / (count + lacking)
        ever = sizes / np.maximum(counts, 1)
        unit = np.maximum(np.maximum(unit, 0.1 * ever) + 0.01 * spread, spec.min_unit)
        return np.maximum(spread, 0.1 * unit), unit

    @cached_property
    def _lasting_unit(self) -> np.ndarray:
        """The unit by the series' whole past, in proportion to its present level."""
        size = 1.0 if self.spec.log_offset else np.abs(self.level) + self.spread
        sizes, counts = self.changes
        changes = np.where(self.positions > 0, np.diff(sizes, prepend=0), 0)
        return size * self._cumulate(changes / size) / np.maximum(counts, 1)

    def steps_from_value(self, cells: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The steps, counted from the last value up to each origin, and at most the horizon."""
        return np.minimum(cells - self.last_observed[cells - steps], self.spec.horizon)

    def expected_miss(
        self, cells: np.ndarray, steps: np.ndarray, forecasts: np.ndarray
    ) -> np.ndarray:
        """A size in proportion to which these forecasts miss, in the values' own units.

        A calm or a wild window does not last, though a few changes cannot show that one is either.
        A forecast above the level misses by more. That is linear, so that an ensemble may average
        it. Beyond the horizon and the season, as after a gap, misses grow as a random walk's do.
        """
        spec, origins = self.spec, self.last_observed[cells - steps]
        unit, level = self.error[origins], self.level[origins]
        trust = np.minimum(self.changes[1][origins] / _FEW_CHANGES, 1)
        size = unit * (self._lasting_unit[origins] / unit + 0.1) ** (0.35 * trust)
        size *= np.sqrt(np.maximum((cells - origins) / max(spec.horizon, spec.season), 1))
        if spec.season == 1:
            size *= (self.spread[origins] / unit) ** (0.25 * trust)
        # Each series' own errors are shrunk towards those of all.
        usual = spec.change * (1.0 if spec.log_offset else np.abs(level))
        shrunk = size * (usual / unit + 0.1) ** 0.12
        if spec.log_offset:
            return shrunk * (np.abs(forecasts) + spec.log_offset)
        floor = 0.1 * (np.abs(level) + unit)
        shrunk *= 0.3 + 0.7 * (np.abs(forecasts) + floor) / (np.abs(level) + floor)
        return np.where(self.nonnegative[origins], shrunk, size)

    def _typical(self, column: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A known column, with its recent mean wherever it is missing."""
        missing = np.isnan(column)
        if not missing.any():
            return column
        totals, counts = (
            self._sum(self._cumulate(part), cells, self.spec.window)
            for part in (np.nan_to_num(column), ~missing)
        )
        means = np.where(missing, np.nan, totals / np.maximum(counts, 1))
        return np.where(missing, np.nan_to_num(self._latest(means)), column)

    def _column(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return column, self._cumulate(column)

    def repeated(self, cells: np.ndarray, steps: np.ndarray, season: int) -> np.ndarray:
        """The latest cell of the same phase that the origin has seen, or else the origin."""
        back = season * -(-steps // season)
        return np.where(self.positions[cells] >= back, cells - back, cells - steps)

    def features(self, cells: np.ndarray, steps: np.ndarray) -> Features:
        """The features for forecasting each of ``cells`` from ``steps`` periods before it."""
        origins, bases = cells - steps, self.repeated(cells, steps, self.spec.season)
        columns = [
            np.asarray(column, np.float32)
            for part in (self._of_values, self._of_columns, self._of_times)
            for column in part(cells, steps, bases)
        ]
        numbers = np.ascontiguousarray(np.clip(np.array(columns), -LIMIT, LIMIT).T)
        since = self.times[cells] - _MONDAY
        codes = [since % length * count // length for length, count in self.spec.clocks]
        for column in self.known_codes:
            codes += [column[cells], column[self.sources[bases]], column[cells - 1]]
        codes += [column[origins] for column in self.past_codes]
        table = np.ascontiguousarray(np.array(codes, np.int32).reshape(len(codes), len(cells)).T)
        naive, unit = self.values[bases], self.unit[origins]
        base = naive if self.spec.season > 1 else naive + unit * numbers[:, 0]
        return Features(
            numbers, table, np.column_stack([naive, unit, base, self.nonnegative[origins]])
        )

    def _of_values(
        self, cells: np.ndarray, steps: np.ndarray, bases: np.ndarray
    ) -> Iterator[np.ndarray]:
        spec, values, origins = self.spec, self.values, cells - steps
        season, firsts, seen = (
            spec.season,
            origins - self.positions[origins],
            self.positions[origins],
        )
        base, unit, spread = values[bases], self.unit[origins], self.spread[origins]
        level = self.level[origins]

        def change(later: np.ndarray, earlier: np.ndarray, scale: np.ndarray = unit) -> np.ndarray:
            difference = values.take(later, mode="clip") - values.take(earlier, mode="clip")
            return np.where(np.minimum(later, earlier) >= firsts, difference, 0) / scale

        def mean_change(count: int, back: int) -> np.ndarray:
            earlier = self._mean(self.sums, np.maximum(origins - back, 0), count)
            difference = self._mean(self.sums, origins, count) - earlier
            return np.where(seen + 1 >= back + count, difference, 0) / unit

        trend = (
            self.states[origins, 1] * spec.damping * (1 - spec.damping**steps) / (1 - spec.damping)
        )
        smoothed = self.states[origins, 0] + trend + self.states[bases, 2]
        settled = self.positions[bases] >= season
        yield np.where(settled, (smoothed - base) / unit, mean_change(1, season))
        same_phase = [change(bases - season * k, bases) for k in range(1, spec.repeats)]
        averaged = 3 if season > 1 else len(same_phase)
        yield sum(same_phase[:averaged]) / (1 + np.minimum((bases - firsts) // season, averaged))
        yield (level - base) / unit
        yield from same_phase
        if season > 1:
            for shift in (-2, -1, 1, 2):
                yield change(np.minimum(bases + shift, origins), bases, spread)
            for near in (bases - 1, np.minimum(bases + 1, origins)):
                yield change(near - season, near)
            for back in range(min(season, _RECENT)):
                yield change(origins - back, origins - back - season)
            for k in range(2, min(spec.repeats, 8)):
                yield change(origins, origins - season * k)
            for k in range(1, spec.repeats + 1):
                yield mean_change(season, season * k)
            for count in (max(season // 4, 1), season // 2):
                yield mean_change(count, season)
            for other in (origins - 1, origins - 2, bases):
                yield change(other, origins, spread)
            yield (values[origins] - level) / spread
            yield (self._mean(self.sums, origins, season) - level) / spread
        else:
            for count in (4, 8, 13, 52):
                yield (self._mean(self.sums, origins, count) - base) / unit
        if long := spec.long_season:
            long_bases = cells - long * -(-steps // long)
            for k in range(4 if season > 1 else 2):
                yield change(long_bases - long * k, bases)
            for later, k in ((origins, 1), (origins, 2), (origins - 1, 1), (bases, 1), (bases, 2)):
                yield change(later, later - long * k)
        yield (base - level) / spread
        yield np.log(unit / spread)
        yield np.log(spread / (1 if spec.log_offset else np.abs(level) + spread)) / 2 + 1
        lately = self._mean(self.changes[0], origins, max(season, _RECENT))
        yield np.log(lately / unit + 0.05)
        yield np.minimum(seen / (season * spec.repeats), 1)
        yield self._mean(self.counts, origins, 8) - 1

    def _of_columns(
        self, cells: np.ndarray, steps: np.ndarray, bases: np.ndarray
    ) -> Iterator[np.ndarray]:
        spec, origins = self.spec, cells - steps
        firsts, season = origins - self.positions[origins], spec.season
        backs = (season,) if season > 1 else (1, 2, 3)
        seen = [bases, origins, *(origins - back for back in backs)]
        if season > 1:
            seen.append(bases - season)
        ahead = [cells - 1, cells - 2]
        if spec.long_season:
            seen.append(origins - spec.long_season)
            ahead.append(cells - spec.long_season)
        seen = [self.sources[np.maximum(at, firsts)] for at in seen]
        for (column, sums), deviation in zip(self.known, spec.deviations, strict=False):
            yield column[cells]
            if deviation:
                mean = self._mean(sums, origins, spec.window)
                yield from (mean, (column[cells] - column[seen[0]]) / deviation)
                for at in (cells, *seen, *(np.maximum(at, firsts) for at in ahead)):
                    yield (column[at] - mean) / deviation
                for ends, count in ((cells, _RECENT), (cells, max(season, 12)), (bases, _RECENT)):
                    yield (self._mean(sums, ends, count) - mean) / deviation
        for (column, sums), deviation in zip(
            self.past, spec.deviations[len(self.known) :], strict=True
        ):
            yield column[origins]
            if deviation:
                mean = self._mean(sums, origins, spec.window)
                yield (self._mean(sums, origins, max(season, _RECENT)) - mean) / deviation
                lagged = [np.minimum(cells - lag, origins) for lag in range(2, _RECENT + 1)]
                for at in (origins, origins - 1, bases, *lagged):
                    yield (column[np.maximum(at, firsts)] - mean) / deviation

    def _of_times(
        self, cells: np.ndarray, steps: np.ndarray, bases: np.ndarray
    ) -> Iterator[np.ndarray]:
        spec = self.spec
        yield from (2 * steps / spec.horizon - 1, 2 / steps, 2 * np.exp(-steps / 6))
        if spec.season > 1:
            seasons, phase = np.divmod(steps - 1, spec.season)
            yield from (
                seasons / max(spec.horizon / spec.season / 2, 1),
                2 * phase / spec.season - 1,
            )
        for length in spec.cycles:
            angle = 2 * np.pi * (self.times[cells] % length) / length
            yield from (np.sin(angle), np.cos(angle))

    def history(self, cells: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The periods up to each origin, for a sequence model: ``[n, PATCHES, patch * CHANNELS]``.

        Each has its scaled value, its seasonal change, and whether it was observed.
        """
        origins, season = (cells - steps)[:, None], self.spec.season
        backs = np.arange(PATCHES * self.spec.patch)[::-1]
        at, room = np.maximum(origins - backs, 0), self.positions[origins] - backs
        scaled = (self.values[at] - self.level[origins]) / self.spread[origins]
        changes = (self.values[at] - self.values[np.maximum(at - season, 0)]) / self.unit[origins]
        channels = (
            scaled * (room >= 0),
            changes * (room >= season),
            self.observed[at] & (room >= 0),
        )
        history = np.clip(np.stack(channels, 2), -LIMIT, LIMIT).astype(np.float32)
        return history.reshape(len(cells), PATCHES, self.spec.patch * CHANNELS)
