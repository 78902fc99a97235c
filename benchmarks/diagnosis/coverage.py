"""How often the 95% intervals hold the true score, in simulation.

The true score is that of a very large sample from the same world. In a world with groups, each
group has its own difficulty and size, so that its errors go together.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.diagnosis.case import cached
from rung.metrics import metrics_for, scores
from rung.records import Head

POPULATION, REPEATS = 400_000, 200
DESIGNS = {  # groups, and their mean size
    "100 examples": (100, 1),
    "500 examples": (500, 1),
    "30 groups": (30, 15),
    "100 groups": (100, 5),
}


@dataclass(frozen=True)
class World:
    """``shares`` of the classes, or none for a number."""

    name: str
    shares: tuple[float, ...]

    @property
    def heads(self) -> list[Head]:
        kind = {0: "regression", 2: "binary"}.get(len(self.shares), "multiclass")
        return [Head("y", kind, tuple(range(len(self.shares))))]

    def draw(self, rng: np.random.Generator, count: int, size: int) -> tuple[np.ndarray, ...]:
        groups = np.arange(count).repeat(1 + rng.poisson(size - 1, count))
        effect = rng.normal(size=count)[groups, None]
        if not self.shares:
            truth = rng.uniform(5, 15, (len(groups), 1))
            return truth, truth + 0.7 * effect + rng.normal(size=truth.shape), groups
        classes = len(self.shares)
        labels = rng.choice(classes, len(groups), p=self.shares)
        logits = rng.normal(size=(len(groups), classes)) + (2 + effect) * np.eye(classes)[labels]
        odds = np.exp(1.5 * logits) * self.shares
        return labels[:, None].astype(float), odds / odds.sum(axis=1, keepdims=True), groups


WORLDS = (
    World("two classes", (0.5, 0.5)),
    World("a rare class", (0.85, 0.15)),
    World("four classes", (0.4, 0.3, 0.2, 0.1)),
    World("a number", ()),
)


def measure(repeats: int, seed: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(seed), []
    for world in WORLDS:
        metrics, population = metrics_for(world.heads), world.draw(rng, POPULATION, 1)[:2]
        true = {name: metric.score(*population) for name, metric in metrics.items()}
        for design, (count, size) in DESIGNS.items():
            for repeat in range(repeats):
                truth, predictions, groups = world.draw(rng, count, size)
                for name, one in scores(metrics, truth, predictions, None, groups, repeat).items():
                    rows.append((world.name, design, name, one.low <= true[name] <= one.high))
    return pd.DataFrame(rows, columns=["world", "design", "metric", "covered"])


def figures(tuning: bool, folder: Path) -> dict[str, dict[str, float]]:
    def compute() -> dict[str, dict[str, float]]:
        found = measure(REPEATS, seed=0 if tuning else 1)
        means = {by: found.groupby(by, sort=False).covered.mean() for by in ("design", "metric")}
        return {by: mean.to_dict() for by, mean in means.items()}

    return cached(folder, "coverage", dict[str, dict[str, float]], compute)
