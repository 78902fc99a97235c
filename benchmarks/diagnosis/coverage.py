"""How often the 95% intervals hold the true score, in simulation.

The true score is that of a large population, from which the samples are drawn. In a design with
groups, a group's examples share their difficulty, so that their errors go together.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.diagnosis.case import cached
from benchmarks.diagnosis.worlds import World, labelled, worlds
from rung.metrics import scores

REPEATS = 200
SIZES = (20, 52, 100)
LARGER = {"500 examples": (500, 1), "30 groups": (30, 15), "100 groups": (100, 5)}
"""For classes and numbers: the groups, and their size."""
TUNING_SKILLS, REPORTED_SKILLS = (0.1, 0.9), (0.4, 1.0)


def covered(world: World, repeats: int, rng: np.random.Generator, larger: bool) -> Iterator[Any]:
    """For each sample: its design, a metric, whether the interval holds, and whether it is wide."""
    population = world.draw(rng, world.population)
    true = {name: metric.score(*population) for name, metric in world.metrics.items()}
    small = {f"{count} examples": (count // world.size, world.size) for count in SIZES}
    for design, (count, size) in (LARGER if larger else small).items():
        groups = np.arange(count).repeat(size)
        for repeat in range(repeats):
            if larger:
                truth, predictions = world.draw(rng, len(groups), size)
            else:
                chosen = rng.choice(world.population // size, count, replace=False)
                rows = (chosen[:, None] * size + np.arange(size)).ravel()
                truth, predictions = (part[rows] for part in population)
            for name, one in scores(
                world.metrics, truth, predictions, None, groups, repeat
            ).items():
                yield design, name, one.low <= true[name] <= one.high, one.low < one.high


def measure(repeats: int, tuning: bool) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0 if tuning else 1), []
    for skill in TUNING_SKILLS if tuning else REPORTED_SKILLS:
        for larger, some in ((False, worlds(skill)), (True, labelled(skill))):
            rows += [(w.name, *row) for w in some for row in covered(w, repeats, rng, larger)]
    return pd.DataFrame(rows, columns=["world", "design", "metric", "covered", "has_width"])


def figures(tuning: bool, folder: Path) -> dict[str, dict[str, float]]:
    def compute() -> dict[str, dict[str, float]]:
        table = measure(REPEATS, tuning)
        small = table[~table.design.isin(LARGER)]
        by_metric = small.groupby(small.world + ": " + small.metric, sort=False).covered.mean()
        return {
            "design": table.groupby("design", sort=False).covered.mean().to_dict(),
            "metric, on 20 to 100 examples": by_metric.to_dict(),
            "width": {"intervals with a width": table.has_width.mean()},
        }

    return cached(folder, "coverage", dict[str, dict[str, float]], compute)
