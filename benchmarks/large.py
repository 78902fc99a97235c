"""A CSV of a million rows and 50 columns: the time and memory of ``rung train --budget``.

The table is made up: 40 numbers with a few gaps, 8 small categories, one of 100,000 levels, and
a target of two classes that depends on all three sorts.
"""

import argparse
import json
import multiprocessing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import commands

CHUNK, LEVELS = 50_000, 100_000
READ = """
import sys
from rung.workflows.train.preparation import prepare
from rung.settings import Settings
from rung.task import Sources
prepare(Sources(sys.argv[1]), Settings(target=("bought",)))
"""


def write_table(path: Path, rows: int) -> None:
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    slopes, effects = rng.normal(size=40) / 4, rng.normal(size=LEVELS) / 2
    for start in range(0, rows, CHUNK):
        count = min(CHUNK, rows - start)
        x, small = rng.normal(size=(count, 40)), rng.integers(12, size=(count, 8))
        shop = rng.integers(LEVELS, size=count)
        odds = x @ slopes + x[:, 0] * x[:, 1] + (small[:, 0] < 4) + effects[shop]
        x[rng.random(x.shape) < 0.002] = np.nan
        frame = pd.DataFrame(x.round(4)).add_prefix("x")
        frame = frame.join("kind " + pd.DataFrame(small).add_prefix("c").astype(str))
        frame["shop"] = "s" + pd.Series(shop).astype(str)
        frame["bought"] = np.where(odds + rng.logistic(size=count) > 0, "yes", "no")
        frame.to_csv(path, mode="a", header=not start, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--budget", type=float, default=60, help="in seconds")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "large.csv")
        # In another process: a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_table, args=(path, options.rows))
        writer.start()
        writer.join()
        commands.rung("demo", "--out", Path(scratch, "demo"))  # The kernels compile once.
        reading = commands.python("-c", READ, path)
        flags = "--target", "bought", "--budget", options.budget, "--out", Path(scratch, "run")
        run = commands.rung("train", path, *flags, "--json")
    figures = {
        "reading_seconds": reading.seconds,
        "seconds": run.seconds,
        "over_budget_and_reading": run.seconds / (options.budget + reading.seconds),
        "megabytes": run.megabytes,
        "test_accuracy": json.loads(run.output)["scores"]["test"]["accuracy"]["value"],
    }
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
