"""How often the verdict of ``rung compare`` is wrong, and how often it is right, in simulation.

    python -m benchmarks.compare

A model's output is the truth plus noise, of which half is common to all models and half its own.
Where there are groups, half of each part is common to a group. Equally good models have noise of
one size. A worse model has more, and the true difference is that in a very large sample.
"""

import argparse
import sys
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from rung.core.records import Head
from rung.diagnosis.significance import ComparisonVerdict, PairedTest, significance_tests
from rung.metrics import Metric, find_metric
from rung.metrics.sample import Sample

FLOOR = 0.06
METRICS = ("accuracy", "auc", "rmse")
REPEATS = {2: 3_000, 4: 600}  # by the number of runs
PILOTS, FOLLOW_UPS, POPULATION = 600, 300, 400_000
WORSE = {"accuracy": 1.2, "auc": 1.2, "rmse": 1.1}  # the noise of the worse model
NEAR = 0.15


@dataclass(frozen=True)
class Design:
    """So many ``units``: examples, or groups of about ``size``."""

    units: int
    size: int = 1

    def __str__(self) -> str:
        return f"{self.units:,} {'groups' if self.size > 1 else 'examples'}"

    @cached_property
    def groups(self) -> np.ndarray:
        sizes = 1 + np.random.default_rng(0).poisson(self.size - 1, self.units)
        return np.arange(self.units).repeat(sizes)

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(len(self.groups), None, self.groups, seed=0)


DESIGNS = (Design(100), Design(300), Design(1_000), Design(30, 10), Design(100, 5))
PILOT_DESIGNS = (Design(300), Design(100, 5))


def metric_of(name: str) -> Metric:
    head = Head("y", "regression") if name == "rmse" else Head("y", "binary", (0, 1))
    return find_metric(name, [head])


def draw(
    name: str, design: Design, noises: list[float], rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The truth and each model's predictions. A number's noise has heavy tails, and AUC's positive
    class is 15% of the examples."""
    count, models = len(design.groups), len(noises)
    shape = (models + 1, count)
    parts = rng.standard_t(5, shape) * 0.6**0.5 if name == "rmse" else rng.normal(size=shape)
    if design.size > 1:
        parts = (parts + rng.normal(size=(models + 1, design.units))[:, design.groups]) / 2**0.5
    noise = np.array(noises)[:, None] * (parts[0] + parts[1:]) / 2**0.5
    if name == "rmse":
        truth = rng.uniform(5, 15, (count, 1))
        return truth, [truth + own[:, None] for own in noise]
    labels = rng.random(count) < (0.15 if name == "auc" else 0.5)
    chances = 1 / (1 + np.exp(-(2 * labels - 1) * (1 + noise)))
    return labels[:, None].astype(float), [np.column_stack([1 - p, p]) for p in chances]


def trials(
    name: str, design: Design, noises: list[float], repeats: int, rng: np.random.Generator
) -> list[tuple[tuple[PairedTest, ...], ComparisonVerdict]]:
    """The models are named by their place, from ``0``."""
    metric, found = metric_of(name), []
    for _ in range(repeats):
        truth, each = draw(name, design, noises, rng)
        evidence = {str(i): metric.collect(truth, own) for i, own in enumerate(each)}
        found.append(significance_tests(metric, evidence, design.sample))
        design.sample.redrawn.clear()
    return found


def false_calls(seed: int = 1, scale: float = 1.0) -> dict[tuple[str, str, int], float]:
    """By metric, design and number of runs: how often any of equal models is called better."""
    rng = np.random.default_rng(seed)
    return {
        (name, str(design), runs): float(np.mean([bool(v.behind) for _, v in found]))
        for runs, repeats in REPEATS.items()
        for name in METRICS
        for design in DESIGNS
        for found in [trials(name, design, [1.0] * runs, round(scale * repeats), rng)]
    }


@dataclass(frozen=True)
class Power:
    """``power`` is how often the better model is called so, and ``backwards`` the worse.

    Of the comparisons that could not tell, ``more`` is the median of the examples asked for, and
    ``power_then`` the power with that many more. ``more_if_right`` and ``power_if_right`` are the
    same for those that assumed nearly the true difference, where the promise is 80%.
    """

    difference: float
    power: float
    backwards: float
    more: int
    power_then: float
    more_if_right: int
    power_if_right: float


def power(name: str, design: Design, seed: int = 1, scale: float = 1.0) -> Power:
    rng, noises, metric = np.random.default_rng(seed), [1.0, WORSE[name]], metric_of(name)
    truth, each = draw(name, Design(POPULATION // design.size, design.size), noises, rng)
    difference = abs(metric.score(truth, each[0]) - metric.score(truth, each[1]))
    verdicts = [one for _, one in trials(name, design, noises, round(scale * PILOTS), rng)]
    needs = [one.need for one in verdicts if one.need]
    right = [one for one in needs if abs(one.difference / difference - 1) < NEAR]

    def followed_up(more: int) -> tuple[int, float]:
        larger = Design(round(design.units * (1 + more / len(design.groups))), design.size)
        found = trials(name, larger, noises, round(scale * FOLLOW_UPS), rng)
        return more, float(np.mean([one.best == "0" for _, one in found]))

    return Power(
        difference,
        float(np.mean([one.best == "0" for one in verdicts])),
        float(np.mean([one.best == "1" for one in verdicts])),
        *followed_up(round(median(one.examples for one in needs))),
        *followed_up(round(median(one.examples for one in right or needs))),
    )


def false_call_rate(seed: int = 1, scale: float = 1.0) -> float:
    """The benchmark's one figure, to be held against ``FLOOR``: that of the worst design."""
    return max(false_calls(seed, scale).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the repeats")
    options = parser.parse_args()
    rates = false_calls(options.seed, options.scale)
    print("| Metric | Runs |", " | ".join(map(str, DESIGNS)), "|")
    for name in METRICS:
        for runs in REPEATS:
            cells = (f"{rates[name, str(design), runs]:.1%}" for design in DESIGNS)
            print(f"| {name} | {runs} |", " | ".join(cells), "|")
    mean, worst = np.mean(list(rates.values())), max(rates.values())
    print(
        f"\nFalse calls: {mean:.1%} on average, {worst:.1%} at worst. The floor is {FLOOR:.0%}.\n"
    )
    print("| Metric | Design | Difference | Power | Backwards | More, then | More if right, then |")
    for name in METRICS:
        for design in PILOT_DESIGNS:
            one = power(name, design, options.seed, options.scale)
            print(
                f"| {name} | {design} | {one.difference:.3f} | {one.power:.0%} "
                f"| {one.backwards:.1%} | {one.more:,}, {one.power_then:.0%} "
                f"| {one.more_if_right:,}, {one.power_if_right:.0%} |"
            )
    sys.exit(int(worst > FLOOR))


if __name__ == "__main__":
    main()
