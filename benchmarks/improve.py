"""``rung improve`` on faults that settings can mend, beside random search, and on healthy runs.

The faults and data sets are those of ``benchmarks.diagnosis``. Every model is scored on up to 2,000
examples that took no part in any choice. Each case is kept under ``.benchmarks/``. The figures of
``benchmarks.tune`` and ``benchmarks.compare`` follow.
"""

import argparse
import json
import math
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np

import rung
from benchmarks import compare, tune
from benchmarks.diagnosis import runs
from benchmarks.diagnosis.case import cached
from benchmarks.diagnosis.pools import Call, Pool, pool
from benchmarks.sources import CACHE
from rung.api.verbs import resolve_arguments
from rung.core.records import Estimate
from rung.metrics import paired_difference
from rung.run import folder
from rung.search.rounds import Search
from rung.settings import Recipe, Settings
from rung.training.jobs import TrainContext
from rung.workflows.diagnose.run_data import load_with_data
from rung.workflows.train.search import run_search

MENDABLE = (
    "diverged",
    "learning-rate-high",
    "learning-rate-low",
    "undertrained",
    "vanishing-gradients",
    "symmetric-init",
    "bias",
    "variance",
)
PARTS = ("improve", "tune", "compare")
FAULTS, HEALTHY, ROUNDS, TESTED = 40, 20, 4, 2000
Build = Callable[[Pool, np.random.Generator], Call]


@dataclass(frozen=True)
class Outcome:
    """Test errors. ``over_random`` is random search's less that of the improved run."""

    first: float
    improved: float
    gain: Estimate | None
    steps: tuple[str, ...]
    healthy: float | None = None
    over_random: Estimate | None = None


def _test_error(run: rung.Run) -> float:
    return next(one.error for one in run.ladder if one.rung == "test")


def _drawn(like: Recipe, images: bool, rng: np.random.Generator) -> Recipe:
    """Wide, usual ranges around a sound recipe, so that the planted setting is gone."""

    def log_uniform(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    width, depth = int(rng.choice((16, 32) if images else (32, 64, 128))), int(rng.integers(2, 4))
    shape = (
        {"channels": [width * 2**i for i in range(depth)]}
        if images
        else {"hidden": [width] * depth}
    )
    return like.changed(
        learning_rate=log_uniform(1e-4, 0.1),
        weight_decay=log_uniform(1e-3, 1),
        dropout=float(rng.choice((0, 0.1, 0.25))),
        epochs=round(log_uniform(4, 16) if images else log_uniform(5, 60)),
        **shape,
    )


def _over_random(improved: rung.Run, sound: rung.Run, call: Call, count: int) -> Estimate:
    """Random search trains ``count`` recipes on the same split, and averages the best."""
    data, test = call.train.source(), call.test and call.test.source()

    def again(run: rung.Run) -> Any:
        stored = folder.read(run.path)
        sources, _ = resolve_arguments(
            data, stored.manifest.settings.get("target"), None, test, None, None, {}
        )
        return load_with_data(stored, sources, Settings())

    ours, base = again(improved).fitted, again(sound)
    prepared, rng, train_context = base.prepared, np.random.default_rng(0), TrainContext()
    recipes = tuple(_drawn(base.fitted.lead.recipe, call.train.images, rng) for _ in range(count))
    plan = replace(base.plan, candidates=recipes, costs=(1.0,) * count, allowance=max(count, 12))
    theirs, _ = run_search(prepared, plan, prepared.trainer(train_context), train_context)
    truth = prepared.truth[theirs.rows["test"]]
    return paired_difference(prepared.metric, truth, theirs.raw["test"], ours.raw["test"])


def outcome(name: str, data: str, build: Build, faulty: bool) -> Outcome:
    seed = zlib.crc32(f"{name} {data}".encode())
    drawn = pool(data, seed)
    call = replace(build(drawn, np.random.default_rng(seed + 1)), test=drawn.spare[-TESTED:])
    sources = {
        part: rows and rows.source() for part, rows in vars(call).items() if part != "settings"
    }
    sources["data"] = sources.pop("train")
    with tempfile.TemporaryDirectory() as scratch:
        first = runs.trained(call, seed % 1000, Path(scratch, "first"))
        with mock.patch.object(Search, "run", autospec=True, side_effect=Search.run) as searches:
            better = rung.improve(first, out=Path(scratch, "better"), rounds=ROUNDS, **sources)
        record = better.summary.improvement
        steps = tuple(f"{s.finding}: {s.change}: {s.reason}" for s in record.steps)
        result = Outcome(_test_error(first), _test_error(better), record.test_gain, steps)
        if not faulty:
            return result
        sound = runs.trained(replace(call, settings={}), seed % 1000, Path(scratch, "sound"))
        # A step may be a search of many recipes, and random search gets one for each of them.
        count = sum(len(one.args[0].plan.candidates) for one in searches.call_args_list)
        over_random = _over_random(better, sound, call, max(count, len(sound.summary.trials)))
    return replace(result, healthy=_test_error(sound), over_random=over_random)


def cases(tuning: bool) -> list[tuple[str, str, Build, bool]]:
    """A seeded draw from all of each sort."""
    sets, rng = runs.TUNING if tuning else runs.REPORTED, np.random.default_rng(0)
    faults = [
        (f"{f.kind}, {word}", data, partial(_planted, f, strength), True)
        for f in runs.FAULTS
        if f.kind in MENDABLE
        for word, strength in zip(("weak", "strong"), f.strengths, strict=True)
        for data in sets[f.needs]
    ]
    healthy = [
        (f"healthy, {way}", data, lambda pool, _, make=make: make(pool), False)
        for way, make in runs.HEALTHY.items()
        for data in sets["healthy"]
    ]
    drawn = [rng.permutation(len(faults))[:FAULTS], rng.permutation(len(healthy))[:HEALTHY]]
    return [faults[i] for i in drawn[0]] + [healthy[i] for i in drawn[1]]


def _planted(fault: runs.Fault, strength: Any, pool: Pool, rng: np.random.Generator) -> Call:
    return fault.plant(pool, strength, rng)


def figures(outcomes: list[Outcome]) -> dict[str, float]:
    """A fault that lost nothing has no share to win back. A tie is an interval that holds zero."""
    faults = [one for one in outcomes if one.healthy is not None]
    healthy = [one for one in outcomes if one.healthy is None]
    shares = [(o.first - o.improved) / (o.first - o.healthy) for o in faults if o.first > o.healthy]
    return {
        "faults": len(faults),
        "faults_that_lost": len(shares),
        "median_won_back": round(median(shares), 3),
        "wins_over_random": sum(one.over_random.low > 0 for one in faults),
        "losses_to_random": sum(one.over_random.high < 0 for one in faults),
        "no_worse_than_random_at_all": sum(one.over_random.value >= 0 for one in faults),
        "healthy": len(healthy),
        "healthy_made_worse": sum(bool(one.gain and one.gain.high < 0) for one in healthy),
        "healthy_made_better": sum(bool(one.gain and one.gain.low > 0) for one in healthy),
    }


def measured(chosen: list[tuple[str, str, Build, bool]]) -> list[Outcome]:
    outcomes = []
    for case in chosen:
        name = f"{case[0]}, {case[1]}"
        outcomes.append(one := cached(CACHE / "improve", name, Outcome, partial(outcome, *case)))
        sound = "" if one.healthy is None else f", without the fault {one.healthy:.4g}"
        print(
            f"{name}: {one.first:.4g} to {one.improved:.4g}{sound}",
            *one.steps,
            sep="\n    ",
            flush=True,
        )
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the data sets for tuning")
    parser.add_argument("--first", type=int, help="run only so many cases")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    found: dict[str, float] = {}
    if "improve" in options.parts:
        found |= figures(measured(cases(options.tuning)[: options.first]))
    if "tune" in options.parts:
        found["tune_speedup"] = tune.figures()["speedup"]
    if "compare" in options.parts:
        found["compare_false_calls"] = compare.false_call_rate()
    print(json.dumps(found))


if __name__ == "__main__":
    main()
