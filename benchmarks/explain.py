"""``predict --explain`` against exact Shapley values, and against shap's permutation explainer.

    python -m benchmarks.explain [TABLE...] [--rows N]

Each table gets a default run on four rows of five. shap explains the run's own networks, on its
encoded rows and against its 64 background rows, with its default number of permutations. rung's
time is that of the whole ``predict``. Both are processor times, after a call to warm up.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import shap

import rung
from benchmarks.sources import data_folder, fifth_rows
from rung.data.schema import Features
from rung.inputs.table.table_mixing import unlabelled_examples

MIN_AGREEMENT, MIN_SPEED_UP, TIMED_IN_SHAP = 0.95, 5, 10
TABLES = {
    "phoneme": ("tables/phoneme.csv", "class", ()),
    "airfoil": ("more-tables/airfoil.csv.gz", "sound_pressure", ()),
    "maternal": ("more-tables/maternal-health.csv.gz", "RiskLevel", ()),
    "hpc-jobs": ("more-tables/hpc-jobs.csv.gz", "class", ()),
    "california": ("tables/california-housing.csv.gz", "median_house_value", ()),
    "wine": ("tables/winequality-white.csv", "quality", ()),
    "adult": ("tables/adult-test.csv.gz", "income", ("fnlwgt", "education-num")),
}


class Encoded:
    """A run's model as shap takes it. A cell is the number of the first row with an equal one.

    So shap can skip the rows that a mask leaves unchanged, as it does on any table.
    """

    def __init__(self, run: rung.Run, frame: pd.DataFrame) -> None:
        self.shipped = shipped = run._plain
        examples = shipped.task.examples(frame, labelled=False)
        joined, background = shipped.task.input.with_background(examples)
        self.features, width = joined.inputs, len(shipped.task.input.columns)
        shapes = self.features.numbers[:2], self.features.codes[:2]
        probe = unlabelled_examples(
            Features(*(np.indices(one.shape, one.dtype)[0] for one in shapes))
        )
        moved = shipped.task.input.mixed(
            probe, np.zeros(width, int), np.ones(width, int), np.eye(width, dtype=bool)
        ).inputs
        self.owners = moved.numbers.argmax(axis=0), moved.codes.argmax(axis=0)
        whole = np.hstack([self.features.numbers, self.features.codes])
        cells = np.empty((len(whole), width))
        for column in range(width):
            own = whole[:, np.concatenate(self.owners) == column]
            _, first, inverse = np.unique(own, axis=0, return_index=True, return_inverse=True)
            cells[:, column] = first[inverse]
        self.rows, self.background = cells[: len(frame)], cells[background]

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        rows, arrays = cells.astype(int), (self.features.numbers, self.features.codes)
        numbers, codes = (
            np.take_along_axis(array, rows[:, owners], axis=0)
            for array, owners in zip(arrays, self.owners, strict=True)
        )
        mixed = unlabelled_examples(replace(self.features, numbers=numbers, codes=codes))
        return self.shipped.values(mixed, mixed.ids)


def seconds(work: Callable[[], object]) -> float:
    began = process_time()
    work()
    return process_time() - began


def measure(name: str, rows: int, folder: Path) -> str:
    file, target, dropped = TABLES[name]
    frame = pd.read_csv(data_folder() / file, sep=None, engine="python").drop(columns=list(dropped))
    new = frame[fifth_rows(len(frame))].sample(rows, random_state=0)
    run = rung.train(frame[~fifth_rows(len(frame))], target, out=folder / name)
    model, columns = Encoded(run, new), np.array(run._plain.task.input.columns)
    found = run.predict(new, effects=True)
    own = seconds(lambda: run.predict(new, explain=True)) / rows

    peer = shap.PermutationExplainer(model, model.background, seed=0)
    peer(model.rows[:1], silent=True)
    theirs = seconds(lambda: peer(model.rows[:TIMED_IN_SHAP], silent=True)) / TIMED_IN_SHAP

    exact = shap.ExactExplainer(model, model.background)(model.rows, silent=True).values
    outputs = model(model.rows)
    explained = outputs.argmax(axis=1) if outputs.shape[1] > 2 else -1
    exact = exact.reshape(rows, len(columns), -1)[np.arange(rows), :, explained]
    agreement = np.mean(columns[np.abs(exact).argmax(axis=1)] == found["reason_1"])
    errors = np.abs(found.filter(like="effect_of_").to_numpy() - exact).max(axis=1)
    met = agreement >= MIN_AGREEMENT and theirs / own >= MIN_SPEED_UP
    return (
        f"{name:<11} {len(columns):>7} {agreement:>12.1%} "
        f"{np.median(errors / np.abs(exact).max(axis=1)):>11.1%} {1000 * own:>8.1f} "
        f"{1000 * theirs:>8.1f} {theirs / own:>8.1f}   floors {'met' if met else 'MISSED'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--rows", type=int, default=100, help="explained in each table")
    options = parser.parse_args()
    print("table       columns first reason worst error  rung ms  shap ms speed-up")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.tables or TABLES:
            print(measure(name, options.rows, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
