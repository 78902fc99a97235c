"""Default runs on 19 public tables, beside CatBoost's defaults and AutoGluon's medium preset.

Every side gets the same four fifths of a table, and the fifth rows as its test set. Its time is
that of a whole command, from starting Python to a stored model that has predicted the test rows.
The loss is log loss for classes and RMSE for numbers.

The side ``budget`` is rung with ``--budget`` set to CatBoost's time, and AutoGluon's limit is
twice rung's time. Each result is kept under ``.benchmarks/tables`` and is not measured again:
delete a side's folder there to renew it.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks import commands, table_peers
from benchmarks.sources import CACHE, MORE_TABLES, TABLES, PublicTable

SIDES = ("catboost", "rung", "budget", "autogluon", "realmlp")
COMPARISONS = (
    ("rung", "catboost"),
    ("budget", "catboost"),
    ("rung", "autogluon"),
    ("rung", "realmlp"),
)
_RESAMPLES, _SMALLEST_PROBABILITY = 2000, 1e-15


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each test row's log loss or squared error, and the command's time."""

    losses: np.ndarray
    seconds: float


@dataclass(frozen=True)
class Comparison:
    """One side's loss and time over another's, with the 95% paired interval of the first ratio."""

    loss: float
    low: float
    high: float
    time: float


def _kept(side: str, table: PublicTable, seed: int) -> Path:
    return CACHE / "tables" / side / f"{table.name}-{seed}.npz"


def stored(side: str, table: PublicTable, seed: int) -> Outcome | None:
    if not (path := _kept(side, table, seed)).exists():
        return None
    with np.load(path) as arrays:
        return Outcome(arrays["losses"], float(arrays["seconds"]))


def _seconds_of(side: str, table: PublicTable, seed: int) -> float:
    if (outcome := stored(side, table, seed)) is None:
        raise SystemExit(f"Run the side {side} on {table.name} first: it sets this side's time.")
    return outcome.seconds


def _row_losses(table: PublicTable, truth: pd.Series, predicted: pd.DataFrame) -> np.ndarray:
    if table.regression:
        return (predicted["prediction"].to_numpy() - truth.to_numpy()) ** 2
    shares = predicted.filter(like="probability_").rename(columns=str.lower)
    places = shares.columns.get_indexer("probability_" + truth.astype(str).str.lower())
    given = shares.to_numpy()[np.arange(len(truth)), places] / shares.sum(axis=1).to_numpy()
    return -np.log(np.where(places < 0, 0, given).clip(_SMALLEST_PROBABILITY))


def measure(side: str, table: PublicTable, seed: int, peers_python: str) -> Outcome:
    """Run one side's command on a table."""
    train, test = table.split()
    with TemporaryDirectory() as scratch:
        data, held, run, out = (Path(scratch, n) for n in ("a.csv", "b.csv", "run", "out.csv"))
        train.to_csv(data, index=False)
        test.to_csv(held, index=False)
        flags: list[object] = ["--target", table.target, "--seed", seed]
        if side in ("rung", "budget"):
            if table.regression:
                flags += ["--type", f"{table.target}=number"]  # Wine's grades could be classes.
            if side == "budget":
                flags += ["--budget", round(_seconds_of("catboost", table, seed), 1)]
            seconds = commands.rung("train", data, "--test", held, "--out", run, *flags).seconds
            rows = pd.read_parquet(run / "predictions.parquet").query("split == 'test'")
            predicted = rows.sort_values("id")
        else:
            flags += [flag for flag in ("--regression", "--coded") if getattr(table, flag[2:])]
            if side == "autogluon":
                flags += ["--seconds", 2 * _seconds_of("rung", table, seed)]
            arguments = (table_peers.__file__, side, data, held, out, *flags)
            seconds = commands.run(peers_python, "-P", *arguments).seconds
            predicted = pd.read_csv(out)
    return Outcome(_row_losses(table, test[table.target], predicted), seconds)


def compare(table: PublicTable, sides: Sequence[str], seeds: int) -> Comparison | None:
    """Compare two sides on the seeds that both have run, by resampling the test rows."""
    pairs = [[stored(side, table, seed) for side in sides] for seed in range(seeds)]
    if not (pairs := [pair for pair in pairs if all(pair)]):
        return None
    losses = np.array([[outcome.losses for outcome in pair] for pair in pairs])  # [seeds, 2, rows]
    seconds = np.mean([[outcome.seconds for outcome in pair] for pair in pairs], axis=0)

    def ratio(rows: np.ndarray) -> float:
        ours, theirs = (losses[..., rows].mean(2) ** (0.5 if table.regression else 1)).mean(0)
        return float(ours / theirs)

    count, rng = losses.shape[2], np.random.default_rng(0)
    resampled = [ratio(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Comparison(ratio(np.arange(count)), low, high, float(seconds[0] / seconds[1]))


def report(tables: Sequence[PublicTable], seeds: int) -> dict[str, dict[str, float]]:
    """Print each comparison that has results, and give its geometric means."""
    totals = {}
    for sides in COMPARISONS:
        rows = {table.name: row for table in tables if (row := compare(table, sides, seeds))}
        if not rows:
            continue
        print(f"\n{(title := ' over '.join(sides)):24}  loss   interval       time")
        for name, row in rows.items():
            print(f"{name:24}  {row.loss:.3f}  {row.low:.3f} {row.high:.3f}  {row.time:5.2f}")
        totals[title] = {
            "tables": len(rows),
            "loss": round(geometric_mean(row.loss for row in rows.values()), 3),
            "clearly_worse": sum(int(row.low > 1) for row in rows.values()),
            "time": round(geometric_mean(row.time for row in rows.values()), 2),
        }
        print(*(f"{name}: {value}" for name, value in totals[title].items()), sep=", ")
    return totals


def main() -> None:
    every = {table.name: table for table in (*TABLES, *MORE_TABLES)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=every, default=list(every))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=SIDES[:3])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--python", default=sys.executable, help="that of the peers' environment")
    parser.add_argument("--warm", action="store_true", help="rung has compiled its kernels")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    options = parser.parse_args()
    tables = [every[name] for name in options.tables]
    if {"rung", "budget"} & set(options.sides) and not options.warm:
        with TemporaryDirectory() as scratch:
            commands.rung("demo", "--out", Path(scratch, "run"))  # The kernels compile once.
    for seed in range(options.seeds):
        for table in tables:
            for side in (side for side in options.sides if not stored(side, table, seed)):
                outcome = measure(side, table, seed, options.python)
                (path := _kept(side, table, seed)).parent.mkdir(parents=True, exist_ok=True)
                np.savez(path, losses=outcome.losses, seconds=outcome.seconds)
                loss = outcome.losses.mean() ** (0.5 if table.regression else 1)
                print(
                    f"{table.name:24}  {side:9}  {loss:9.5g}  {outcome.seconds:5.1f} s", flush=True
                )
    totals = report(tables, options.seeds)
    if options.json:
        print(json.dumps(totals))


if __name__ == "__main__":
    main()
