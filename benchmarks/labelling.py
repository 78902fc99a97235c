"""Labels that ``rung suggest`` chooses, against random ones.

    python -m benchmarks.labelling [PART ...] [--share X] [--keep FOLDER]

The data set's own labels stand in for the person. A quarter of the labels are drawn at random, and
three rounds choose the rest. Each figure is a mean over three seeds, or that times ``--share``.
"""

import shutil
from collections.abc import Iterator
from time import perf_counter

import numpy as np
import pandas as pd

import rung
from benchmarks import floors
from benchmarks.floors import Bench, Figure
from benchmarks.sources import TABLES

SEEDS, ROUNDS = 3, 3


def _accuracy(
    bench: Bench, frames: tuple[pd.DataFrame, ...], target: str, count: int, rounds: int, seed: int
) -> float:
    """The test accuracy with ``count`` labels, of which ``rounds`` equal batches are chosen."""
    pool, test = frames[0].sample(frac=1, random_state=seed, ignore_index=True), frames[1]
    batch, data, labels = count // (rounds + 1), bench.folder / "pool.csv", bench.folder / "new.csv"
    pool.assign(**{target: pool[target].astype(str)[:batch]}).to_csv(data, index=False)
    sheets: list[pd.DataFrame] = []
    while True:
        shutil.rmtree(out := bench.folder / "run", ignore_errors=True)
        run = rung.train(data, target, labels=labels if sheets else None, seed=seed, out=out)
        if len(sheets) == rounds:
            guesses = run.predict(test.drop(columns=target))["prediction"]
            return float((guesses.astype(str) == test[target].astype(str)).mean())
        sheet = rung.suggest(run, data, batch, held_out=0, seed=seed)
        sheets.append(sheet.assign(label=pool[target].to_numpy()[sheet["id"]]))
        pd.concat(sheets).to_csv(labels, index=False)


def _against_random(
    bench: Bench, name: str, frames: tuple[pd.DataFrame, ...], target: str, counts: tuple[int, int]
) -> Iterator[Figure]:
    seeds, floor = range(max(round(SEEDS * bench.share), 1)), None
    for count, rounds, kind in zip(counts, (0, ROUNDS), ("random", "chosen"), strict=True):
        began = perf_counter()
        mean = float(np.mean([_accuracy(bench, frames, target, count, rounds, s) for s in seeds]))
        yield Figure(f"{name}, {count:,} {kind} labels", mean, perf_counter() - began, floor)
        floor = mean


def banking(bench: Bench) -> Iterator[Figure]:
    frames = (pd.read_csv(bench.data / f"banking77/{part}.csv.gz") for part in ("train", "test"))
    yield from _against_random(bench, "banking77", tuple(frames), "category", (1600, 800))


def tables(bench: Bench) -> Iterator[Figure]:
    for table in TABLES:
        if table.name in ("adult", "letter", "phoneme"):
            yield from _against_random(bench, table.name, table.split(), table.target, (800, 800))


if __name__ == "__main__":
    floors.main(__doc__, "text", (banking, tables))
