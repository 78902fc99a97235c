"""Which seasons the series really have, by the autocorrelation of what their trend leaves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_MAX_SERIES, _MAX_LENGTH, _MAX_SEASON = 200, 6_000, 400
_MIN_CORRELATION, _MIN_PAIRS, _MIN_PHASES = 0.2, 20, 8
_SHORT_SEASON = 24
_NEARLY_HIGHEST, _NEARER = 0.85, 0.85
_NAMED_Z, _SEARCHED_Z = 1.6, 6.0
"""Standard errors that a season must reach: one of the calendar, and the best of many lags."""


def find_seasons(
    histories: Sequence[np.ndarray], calendar: tuple[int, ...], longest: int
) -> tuple[int, int]:
    """The season that forecasts start by repeating, or 1, and a longer one to look back by, or 0.

    ``histories`` are the series' training values. A ``calendar`` season that they are too short to
    test is trusted, if the ``longest`` series, with its held-out periods, has a whole one, or
    nearly two of a long one.
    """
    spacing = -(-len(histories) // _MAX_SERIES)
    sample = [history[-_MAX_LENGTH:] for history in histories[::spacing] if len(history) > 3]
    calendar = tuple(season for season in calendar if season < longest)
    for place, season in enumerate(calendar):
        verdict = _is_seasonal(sample, season, _NAMED_Z)
        if verdict or (verdict is None and (season <= _SHORT_SEASON or longest >= 1.75 * season)):
            return season, next(iter(calendar[place + 1 :]), 0)
    season, long_season = _search(sample)
    return season, long_season or next((other for other in calendar if other > season), 0)


def _autocorrelation(parts: Sequence[np.ndarray], lags: int) -> tuple[np.ndarray, np.ndarray]:
    """The correlation at each lag up to ``lags``, over all series alike, and its count of pairs.

    It is taken on ranks, so that one spike decides nothing.
    """
    products, pairs = np.zeros((2, lags + 1))
    for part in parts:
        ranks = pd.Series(np.round(part / (np.nanmax(np.abs(part), initial=0) or 1), 9)).rank()
        if ranks.std() > 0:
            scores = ((ranks - ranks.mean()) / ranks.std()).to_numpy()
            for total, values in ((products, np.nan_to_num(scores)), (pairs, ~np.isnan(scores))):
                spectrum = np.fft.rfft(values, 2 * (len(values) + lags))
                total += np.fft.irfft(np.abs(spectrum) ** 2)[: lags + 1]
    pairs = np.round(pairs)
    return products / np.maximum(pairs, 1), pairs


def _is_seasonal(sample: Sequence[np.ndarray], season: int, z: float) -> bool | None:
    """Whether the series repeat after ``season``, or ``None`` if they are too short to tell."""
    trends = (pd.Series(part).rolling(season, min_periods=1, center=True).mean() for part in sample)
    rests = [part - trend.to_numpy() for part, trend in zip(sample, trends, strict=True)]
    correlation, pairs = _autocorrelation(rests, season)
    phases = max(map(len, sample), default=0) - season
    if phases < min(season, _MIN_PHASES) or pairs[season] < min(season, _MIN_PAIRS):
        return None
    return bool(correlation[season] > max(_MIN_CORRELATION, z / np.sqrt(max(pairs[season], 1))))


def _comes_back(sample: Sequence[np.ndarray], season: int) -> bool:
    """Whether values are nearer after a season than after a part of one, as a random walk's,
    whatever its waves, are not."""
    ratios = []
    for part in map(pd.Series, sample):
        if (within := part.diff(max(season // 3, 1)).std()) > 0:
            ratios.append(part.diff(season).std() / within)
    return bool(pd.Series(ratios, dtype=float).median() < _NEARER)


def _search(sample: Sequence[np.ndarray]) -> tuple[int, int]:
    """The first high peak in the autocorrelation, and a multiple that is higher."""
    lags = min(max(map(len, sample), default=0) // 3, _MAX_SEASON)
    if lags < 4:
        return 1, 0
    trends = (pd.Series(part).rolling(lags, min_periods=1, center=True).mean() for part in sample)
    rests = [part - trend.to_numpy() for part, trend in zip(sample, trends, strict=True)]
    for parts in (rests, [np.diff(part) for part in sample]):
        correlation, _ = _autocorrelation(parts, lags + 1)
        peaks = [
            lag
            for lag in range(2, lags + 1)
            if correlation[lag] == correlation[max(lag - lag // 2, 1) : lag + lag // 2 + 1].max()
        ]
        highest = correlation[peaks].max(initial=0)
        for lag in [lag for lag in peaks if correlation[lag] >= _NEARLY_HIGHEST * highest][:1]:
            if _is_seasonal(sample, lag, _SEARCHED_Z) and _comes_back(sample, lag):
                longer = max(range(lag, lags + 1, lag), key=correlation.__getitem__)
                return lag, longer if correlation[longer] > correlation[lag] + 0.05 else 0
    return 1, 0
