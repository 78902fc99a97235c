"""Default runs on eight public tables, beside CatBoost's defaults and, on request, RealMLP-TD's.

rung gets the same four fifths as the peers, and the fifth rows as its test set. Its time is that
of the whole command, from starting Python to the report. A peer's is that of ``fit`` alone. The
loss is log loss for classes and RMSE for numbers, by scikit-learn on what ``rung predict`` writes.
"""

import argparse
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, mean
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import commands
from benchmarks.sources import TABLES, PublicTable
from benchmarks.table_peers import Outcome, catboost, realmlp


@dataclass(frozen=True)
class Row:
    table: PublicTable
    rung: Outcome
    catboost: Outcome
    realmlp: Outcome | None

    @property
    def ratio(self) -> float:
        return self.rung.loss / self.catboost.loss


def default_run(table: PublicTable, train: pd.DataFrame, test: pd.DataFrame, seed: int) -> Outcome:
    with TemporaryDirectory() as scratch:
        data, held, run, out = (Path(scratch, n) for n in ("a.csv", "b.csv", "run", "out.csv"))
        train.to_csv(data, index=False)
        test.to_csv(held, index=False)
        flags = ["--target", table.target, "--test", held, "--seed", seed, "--out", run]
        if table.regression:
            flags += ["--type", f"{table.target}=number"]  # Wine's seven grades could be classes.
        seconds = commands.rung("train", data, *flags).seconds
        commands.rung("predict", run, held, "--out", out)
        predicted, truth = pd.read_csv(out), test[table.target]
    if table.regression:
        return Outcome(float(root_mean_squared_error(truth, predicted["prediction"])), seconds)
    classes = sorted(train[table.target].unique())
    shares = predicted[[f"probability_{one}" for one in classes]]
    shares = shares.div(shares.sum(axis=1), axis=0)
    return Outcome(float(log_loss(truth, shares, labels=classes)), seconds)


def _mean(outcomes: list[Outcome]) -> Outcome:
    return Outcome(mean(one.loss for one in outcomes), mean(one.seconds for one in outcomes))


def measure(table: PublicTable, seeds: int, with_realmlp: bool) -> Row:
    parts = table.split()
    ours, theirs = (
        _mean([side(table, *parts, seed) for seed in range(seeds)])
        for side in (default_run, catboost)
    )
    return Row(table, ours, theirs, realmlp(table) if with_realmlp and table.large else None)


def totals(rows: list[Row]) -> dict[str, float]:
    figures = {
        "loss": geometric_mean(row.ratio for row in rows),
        "worst": max(row.ratio for row in rows),
        "time_over_catboost": sum(row.rung.seconds for row in rows)
        / sum(row.catboost.seconds for row in rows),
    }
    if others := [row.ratio for row in rows if row.table.name != "letter"]:
        figures["loss_without_letter"] = geometric_mean(others)
    if pairs := [(row.rung.seconds, row.realmlp.seconds) for row in rows if row.realmlp]:
        ours, theirs = map(sum, zip(*pairs, strict=True))
        figures["time_over_realmlp"] = ours / theirs
    return {name: round(value, 3) for name, value in figures.items()}


def _line(row: Row) -> str:
    sides = {"rung": row.rung, "CatBoost": row.catboost, "RealMLP-TD": row.realmlp}
    cells = (f"{n} {one.loss:9.5g} {one.seconds:5.1f} s" for n, one in sides.items() if one)
    return f"{row.table.name:11} {row.ratio:.3f}   {'   '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [table.name for table in TABLES]
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--realmlp", action="store_true", help="slow, so its results are kept")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        commands.rung("demo", "--out", Path(scratch, "run"))  # The kernels compile once.
    rows = []
    for table in (table for table in TABLES if table.name in options.tables):
        rows.append(measure(table, options.seeds, options.realmlp))
        print(_line(rows[-1]), flush=True)
    if options.json:
        print(json.dumps(totals(rows) | {"tables": [asdict(row) for row in rows]}))
    else:
        print(*(f"{name}: {value}" for name, value in totals(rows).items()), sep="\n")


if __name__ == "__main__":
    main()
