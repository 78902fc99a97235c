"""statsforecast's AutoETS and mlforecast with LightGBM on one set of series.

They need an older pandas, so this runs in an environment of its own, and imports nothing of rung.
mlforecast gets lags, rolling means, the calendar and the known columns. Where it has several
setups, the one that wins on the periods before the held-out end is scored, and only that is timed.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.forecast_sets import SETS, PublicSeries

_ETS_HISTORY = 2_688  # Eight weeks of half hours. The other sets are shorter.
_KEYS = ["unique_id", "ds"]


def _on_grid(data: PublicSeries, frame: pd.DataFrame) -> pd.DataFrame:
    """Both peers need a row for every period. A missing one repeats the last, with no weight."""
    ends = frame.assign(last=frame.ds - frame.step + data.origins * data.horizon).groupby(
        "unique_id"
    )
    periods = [
        (series, period)
        for series, first, last in zip(ends.groups, ends.ds.min(), ends["last"].max(), strict=True)
        for period in range(first, last + 1)
    ]
    grid = pd.DataFrame(periods, columns=_KEYS).merge(frame, how="left")
    grid["weight"] = grid[data.target].notna().astype(float)
    grid["step"] = grid.ds - (grid.ds - grid.step).groupby(grid.unique_id).transform("max")
    columns = [*data.series, data.target, *data.known]
    grid[columns] = grid.groupby("unique_id")[columns].ffill()
    return grid.assign(y=grid[data.target].astype(float))


def _score(data: PublicSeries, frame: pd.DataFrame, forecasts: pd.DataFrame) -> float:
    held_out = frame[frame.step > 0]
    merged = held_out[_KEYS].merge(forecasts, how="left").set_index(held_out.index)
    return data.mase(frame, merged["forecast"])


def auto_ets(data: PublicSeries, frame: pd.DataFrame) -> tuple[float, float]:
    from statsforecast.models import AutoETS

    grid, began, parts = _on_grid(data, frame), time.process_time(), []
    for _, series in grid.groupby("unique_id"):
        model = None
        for history, future in data.backtests(series):
            values = history.y.to_numpy()[-_ETS_HISTORY:]
            if model is None:
                model = AutoETS(season_length=data.season).fit(values)
                forecast = model.predict(data.horizon)
            else:
                forecast = model.forward(values, data.horizon)
            parts.append(future[_KEYS].assign(forecast=forecast["mean"]))
    return _score(data, frame, pd.concat(parts)), time.process_time() - began


def _with_features(data: PublicSeries, grid: pd.DataFrame) -> pd.DataFrame:
    features = {name: grid[name].astype(float) for name in data.known}
    for name, values in list(features.items()):
        by_series = values.groupby(grid.unique_id)
        recent = by_series.rolling(max(data.season, 26), min_periods=1).mean().droplevel(0)
        features[f"{name}_recent"], features[f"{name}_relative"] = recent, values - recent
        for lag in {1, 2, data.season}:
            features[f"{name}_{lag}"] = by_series.shift(lag).fillna(values)
    cycles = {"m4-hourly": (24, 168), "tourism": (12,), "electricity": (48, 336, 17_532)}
    features |= {f"phase_{cycle}": grid.ds % cycle for cycle in cycles.get(data.name, ())}
    if len(data.series) > 1:
        features |= {name: grid[name].astype(int) for name in data.series}
    return grid[[*_KEYS, "y", "weight", "step"]].assign(**features)


def _setups(data: PublicSeries) -> list[Callable[[], dict[str, Any]]]:
    from mlforecast.lag_transforms import ExpandingMean, RollingMean
    from mlforecast.target_transforms import (
        Differences,
        GlobalSklearnTransformer,
        LocalStandardScaler,
    )
    from sklearn.preprocessing import FunctionTransformer

    season = data.season
    lags = {1: [*range(1, 9)], 12: [*range(1, 14), 24, 36]}.get(
        season, [1, 2, 3, season + 1, *range(season, 8 * season, season), 14 * season]
    )
    spans = (4, 13, 26) if season == 1 else (season, 3 * season)
    means = [ExpandingMean(), *(RollingMean(span, min_samples=1) for span in spans)]

    def setup(lags: list[int], *transforms: Callable[[], Any]) -> Callable[[], dict[str, Any]]:
        return lambda: {
            "lags": lags,
            "lag_transforms": {min(lags): means},
            "target_transforms": [transform() for transform in transforms],
        }

    def log() -> Any:
        return GlobalSklearnTransformer(FunctionTransformer(np.log1p, np.expm1))

    def seasonal() -> Any:
        return Differences([season])

    if season == 1:
        far = list(range(data.horizon, data.horizon + 6))
        return [setup(lags, log), setup(lags, log, LocalStandardScaler), setup(far, log)]
    differenced = setup(lags, seasonal, LocalStandardScaler)
    if data.series:
        return [differenced]
    return [differenced, setup(lags), setup([lag for lag in lags if lag >= season])]


def _boosted(data: PublicSeries, frame: pd.DataFrame, setup: dict[str, Any]) -> tuple[float, float]:
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast

    grid, began = _with_features(data, _on_grid(data, frame)), time.process_time()
    trees = LGBMRegressor(
        objective="l1", n_estimators=400, learning_rate=0.06, num_leaves=63, verbosity=-1, n_jobs=1
    )
    model, parts = MLForecast({"forecast": trees}, freq=1, **setup), []
    for history, future in data.backtests(grid):
        history = history.drop(columns="step")
        if not parts:
            model.fit(history, static_features=[], weight_col="weight")
        else:
            model.update(history.groupby("unique_id").tail(data.horizon))
        parts.append(model.predict(data.horizon, X_df=future.drop(columns=["y", "weight", "step"])))
    return _score(data, frame, pd.concat(parts)), time.process_time() - began


def mlforecast(data: PublicSeries, frame: pd.DataFrame) -> tuple[float, float]:
    best, *others = setups = _setups(data)
    if others:
        earlier = frame[frame.step <= 0]
        earlier = earlier.assign(step=earlier.step + data.origins * data.horizon)
        best = min(setups, key=lambda setup: _boosted(data, earlier, setup())[0])
    return _boosted(data, frame, best())


PEERS = {"AutoETS": auto_ets, "mlforecast": mlforecast}

if __name__ == "__main__":
    name, peer = sys.argv[1:]
    mase, seconds = PEERS[peer](SETS[name], SETS[name].read())
    print(json.dumps({"mase": mase, "core_seconds": seconds}))
