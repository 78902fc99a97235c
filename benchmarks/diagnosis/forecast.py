"""How well the learning curve foretells the error at twice the data.

Each case searches and trains on some rows of a real table and makes its forecast. It then does
the same search on twice as many, and scores that model on rows that neither has seen.
"""

from dataclasses import astuple, dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

from benchmarks.diagnosis.case import cached
from benchmarks.sources import TABLES, data_folder
from rung.core.records import Estimate
from rung.data.splits import strata_of
from rung.diagnosis.learning_curves import learning_curve
from rung.diagnosis.probes import ProbeContext
from rung.metrics import estimate
from rung.models.dense import default_work
from rung.search.rounds import Outcome, Search
from rung.settings import Recipe, Settings
from rung.task import Sources, predict_ensemble
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import Prepared, prepare

TUNED_ON = ("adult", "letter", "california", "wine")
REPORTED_ON = ("yeast", "bank", "phoneme", "bike")
SIZES, SEEDS = (250, 600, 1500), 3
EFFORTS = {1: "rung train", 3: "rung diagnose"}
MIN_UNSEEN, MAX_UNSEEN = 900, 6000
WORK_SHARE = 0.15  # of a default search


@dataclass(frozen=True)
class Forecast:
    effort: int
    now: float
    forecast: float
    low: float
    high: float
    actual: float


@dataclass(frozen=True, eq=False)
class Trained:
    prepared: Prepared
    outcome: Outcome

    def error(self, rows: np.ndarray, predictions: np.ndarray) -> Estimate:
        metric, groups = self.prepared.metric, self.prepared.examples.groups
        groups = None if groups is None else groups[rows]
        score = estimate(metric, self.prepared.truth[rows], predictions, None, groups)
        return metric.error_estimate(score)

    @property
    def dev(self) -> Estimate:
        return self.error(self.outcome.split.dev, self.outcome.dev)

    @property
    def test(self) -> Estimate:
        task, examples, rows = self.prepared.task, self.prepared.examples, self.outcome.split.test
        return self.error(rows, predict_ensemble(task, self.outcome.model, examples, rows, "cpu"))


def load(name: str) -> tuple[pd.DataFrame, dict[str, object]]:
    """A table without its repeated rows, and the settings that say what to predict."""
    if name == "yeast":
        frame = pd.read_csv(data_folder() / "tables" / "yeast-multilabel.csv.gz")
        frame = frame.drop(columns="Class14")  # too rare to occur in every sample
        return frame, {"target": [column for column in frame if column.startswith("Class")]}
    table = next(table for table in TABLES if table.name == name)
    frame = pd.concat(table.split()).drop_duplicates()
    if table.regression:
        return frame, {"target": table.target, "type": {table.target: "number"}}
    return frame, {"target": table.target, "metric": "auc" if name == "bank" else "accuracy"}


def train(frame: pd.DataFrame, unseen: pd.DataFrame, job: dict[str, object], seed: int) -> Trained:
    settings = Settings(**job, seed=seed, work=WORK_SHARE * default_work(len(frame)))
    prepared, train_context = prepare(Sources(frame, test=unseen), settings), TrainContext()
    task, examples, split = prepared.task, prepared.examples, prepared.split
    plan = task.model.plan(examples, split, None, train_context)
    trainer = partial(task.model.train, examples, train_context)
    return Trained(
        prepared, Search(task, examples, split, plan, trainer, train_context, seed).run()
    )


def probing(run: Trained) -> tuple[list[ProbeContext], list[nn.Module], Recipe]:
    """A bench for each fold, with the networks and the recipe of the model's weightiest trial."""
    prepared, outcome = run.prepared, run.outcome
    task, examples, split = prepared.task, prepared.examples, outcome.split
    recipe = max(outcome.model, key=lambda member: member.weight).recipe
    networks = [member.network for member in outcome.model if member.recipe == recipe]
    benches = [
        ProbeContext(
            partial(task.model.train, examples, TrainContext()),
            lambda network, rows: next(task.model.predict([network], examples, rows, "cpu")),
            prepared.metric,
            prepared.truth,
            np.setdiff1d(split.train, fold),
            fold,
            groups=examples.groups,
            strata=strata_of(prepared.truth, task.target.heads),
            seed=prepared.settings.seed,
        )
        for fold in split.folds
    ]
    return benches, networks, recipe


def _case(whole: pd.DataFrame, job: dict[str, object], size: int, seed: int) -> list[Forecast]:
    frame = whole.sample(frac=1, random_state=size + seed).reset_index(drop=True)
    unseen = frame[2 * size :][:MAX_UNSEEN]
    half, full = (train(frame[:rows], unseen, job, seed) for rows in (size, 2 * size))
    (benches, networks, recipe), now, actual = probing(half), half.dev, full.test.value
    curves = (learning_curve(benches, recipe, now, networks=networks, effort=e) for e in EFFORTS)
    return [
        Forecast(effort, now.value, *astuple(curve.twice), actual)
        for effort, curve in zip(EFFORTS, curves, strict=True)
    ]


def figures(tuning: bool, folder: Path) -> dict[str, dict[str, float]]:
    """For each effort. Misses and widths are shares of the actual error."""
    found: list[Forecast] = []
    for name in TUNED_ON if tuning else REPORTED_ON:
        whole, job = load(name)
        sizes = [size for size in SIZES if len(whole) >= 2 * size + MIN_UNSEEN]
        for size, seed in product(sizes, range(SEEDS)):
            compute = partial(_case, whole, job, size, seed)
            found += cached(folder, f"{name} {size} {seed}", list[Forecast], compute)
    cases = pd.DataFrame(found)
    miss, unchanged = ((cases[one] / cases.actual - 1).abs() for one in ("forecast", "now"))
    each = {
        "inside": cases.actual.between(cases.low, cases.high),
        "closer than no change": miss < unchanged,
        "mean miss": miss,
        "mean miss of no change": unchanged,
        "half width": (cases.high - cases.low) / 2 / cases.actual,
    }
    groups = pd.DataFrame(each).groupby(cases.effort.map(EFFORTS))
    return groups.mean().assign(cases=groups.size()).to_dict("index")
