"""Default forecasts of four public sets of series, beside AutoETS and mlforecast with LightGBM.

The end of each series is held out. rung's time is that of the whole `rung train`, with its
backtest, final fit and report. A peer's is that of one fit and its forecasts. The peers take
minutes, so their results are kept under `.benchmarks/`. They need an environment of their own,
given with --peers:

    python -m venv .benchmarks/peers
    .benchmarks/peers/bin/pip install statsforecast mlforecast lightgbm
"""

import argparse
import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import rung
from benchmarks import commands
from benchmarks.forecast_peers import PEERS
from benchmarks.forecast_sets import SETS, PublicSeries
from benchmarks.sources import CACHE

COVERAGE = 0.9
_HISTORY = 4_032  # The periods that each later origin is given.


def peer_result(data: PublicSeries, peer: str, python: Path | None) -> dict[str, float] | None:
    kept = CACHE / f"forecast-{data.name}-{peer}.json"
    if python and not kept.exists():
        command = [str(python), "-m", "benchmarks.forecast_peers", data.name, peer]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        CACHE.mkdir(exist_ok=True)
        kept.write_text(output.splitlines()[-1])
    return json.loads(kept.read_text()) if kept.exists() else None


def train(data: PublicSeries, rows: pd.DataFrame, folder: Path, seed: int) -> dict[str, float]:
    """Train into ``folder / "run"``, and give what that cost."""
    rows[[*data.series, data.time, data.target, *data.known]].to_csv(folder / "a.csv", index=False)
    flags = ["--target", data.target, "--time", data.time, "--horizon", data.horizon]
    flags += [word for name in data.series for word in ("--series", name)]
    flags += [word for name in data.known for word in ("--known", name)]
    before = sum(os.times()[2:4])
    done = commands.rung("train", folder / "a.csv", *flags, "--seed", seed, "--out", folder / "run")
    core_seconds = sum(os.times()[2:4]) - before
    return {"seconds": done.seconds, "core_seconds": core_seconds, "megabytes": done.megabytes}


def default_run(data: PublicSeries, seed: int) -> dict[str, float]:
    frame, keys, parts = data.read(), [*data.series, data.time], []
    with TemporaryDirectory() as scratch:
        costs = train(data, frame[frame.step <= 0], Path(scratch), seed)
        run = rung.load(Path(scratch, "run"))
        for history, future in data.backtests(frame):
            latest = history.groupby("unique_id").tail(_HISTORY)
            given = pd.concat([latest, future.assign(**{data.target: np.nan})])
            predicted = run.predict(given[[*keys, data.target, *data.known]], coverage=COVERAGE)
            if predicted[data.time].dtype.kind == "M":
                future = future.assign(**{data.time: pd.to_datetime(future[data.time])})
            parts.append(future.merge(predicted, "left", on=keys).set_index(future.index))
    scored = pd.concat(parts)
    covered = scored[data.target].between(scored["low"], scored["high"])
    by_step = covered.groupby((scored.step - 1) % data.horizon).mean()
    return costs | {
        "mase": data.mase(frame, scored["prediction"]),
        "coverage": covered.mean(),
        "least_coverage": by_step.min(),
        "most_coverage": by_step.max(),
    }


def growth(data: PublicSeries) -> dict[str, float]:
    """The cost of ten copies of the series, each with its own noise, over that of one."""
    frame, costs, rng = data.read(), [], np.random.default_rng(0)
    for copies in (1, 10):
        rows = pd.concat(
            frame.assign(**{data.series[0]: frame[data.series[0]].astype(str) + f"-{copy}"})
            for copy in range(copies)
        )
        rows[data.target] = (rows[data.target] * rng.lognormal(0, 0.02, len(rows))).round(2)
        with TemporaryDirectory() as scratch:
            costs.append(train(data, rows, Path(scratch), 0))
    return {name: costs[1][name] / costs[0][name] for name in costs[0]}


def _line(name: str, figures: dict[str, float]) -> str:
    return f"  {name:11}" + "  ".join(f"{key} {value:.4g}" for key, value in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--sets", nargs="*", choices=list(SETS), default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3, help="0 runs only the peers")
    parser.add_argument("--peers", type=Path, help="the Python of the peers' environment")
    parser.add_argument("--growth", action="store_true", help="also train on ten times the series")
    options = parser.parse_args()
    for data in (SETS[name] for name in options.sets):
        print(data.name, flush=True)
        for seed in range(options.seeds):
            print(_line(f"rung, {seed}", default_run(data, seed)), flush=True)
        for peer in PEERS:
            if result := peer_result(data, peer, options.peers):
                print(_line(peer, result), flush=True)
    if options.growth:
        print(
            "Ten times the series of tourism, as ratios",
            _line("rung", growth(SETS["tourism"])),
            sep="\n",
        )


if __name__ == "__main__":
    main()
