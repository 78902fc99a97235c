"""rung on images, against its floors, with the peers in the same run.

    python -m benchmarks.images [PART ...] [--json]

Each measurement has a fresh process, and runs from the files to the test score. For rung that is
all of ``rung.train``, with its ladder, findings and report. Importing torch is not counted.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import image_peers
from benchmarks.sources import data_folder, fifth_rows

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
TARGET, MAX_EPOCHS = 0.925, 8
SUBSAMPLE = 2500
DISTURBED = 0.1


@dataclass(frozen=True)
class Measure:
    """``cpu_seconds`` adds up all threads. ``others_seconds`` is the CPU time of other programs."""

    name: str
    accuracy: float
    seconds: float
    cpu_seconds: float
    others_seconds: float


@dataclass(frozen=True)
class Verdict:
    name: str
    value: float
    floor: str
    met: bool


Rows = Iterator[Measure | Verdict]


def _clocks() -> np.ndarray:
    """Wall time, this process's CPU time, and that of all others."""
    own, machine = time.process_time(), psutil.cpu_times()
    return np.array([time.perf_counter(), own, machine.user + machine.nice + machine.system - own])


def _timed(work: Callable[[], float]) -> tuple[float, ...]:
    import_module("torch._dynamo")  # Every optimiser imports it on first use.
    before = _clocks()
    return work(), *(_clocks() - before).clip(0).tolist()


def measure(name: str, work: Callable[[], float]) -> Measure:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return Measure(name, *pool.submit(_timed, work).result())


def _rung(data: Any, **settings: Any) -> float:
    import rung

    with tempfile.TemporaryDirectory() as folder:
        run = rung.train(data, out=Path(folder, "run"), device="cpu", **settings)
        return run.scores["test"]["accuracy"].value


def race(options: argparse.Namespace) -> Rows:
    """Each side trains afresh for more and more epochs, until one schedule reaches the target."""
    sides = {"rung": _rung} | {name: image_peers.PEERS[name] for name in options.peers}
    times = {}
    for side, train in sides.items():
        for epochs in range(options.least_epochs, MAX_EPOCHS + 1):
            result = measure(f"{side}, {epochs} epochs", partial(train, FASHION, epochs=epochs))
            yield result
            if result.accuracy >= TARGET:
                break
        # A peer that never gets there is credited with its last try.
        reached = result.accuracy >= TARGET or side != "rung"
        times[side] = result.seconds if reached else float("inf")
    for side, most in (("plain", 1), ("keras-jax", 1 / 3), ("keras-torch", 1 / 3)):
        if side in times:
            ratio = times["rung"] / times[side]
            yield Verdict(f"time to 92.5%, over {side}'s", ratio, f"≤ {most:.2f}", ratio <= most)


def ten_minutes(options: argparse.Namespace) -> Rows:
    yield (result := measure("rung, --budget 10m", partial(_rung, FASHION, budget="10m")))
    yield Verdict("accuracy in 10 minutes", result.accuracy, "≥ 0.94", result.accuracy >= 0.94)
    yield Verdict("minutes taken", result.seconds / 60, "≤ 10", result.seconds <= 600)


def unpack_flowers(folder: Path) -> None:
    """Into ``train/`` and ``test/``, by the fifth-row split."""
    with zipfile.ZipFile(data_folder() / "vision" / "flower-photos.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".jpg"))
        for name, tested in zip(names, fifth_rows(len(names)), strict=True):
            path = folder.joinpath("test" if tested else "train", *name.split("/")[-2:])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.read(name))


def flowers(options: argparse.Namespace, **settings: Any) -> Rows:
    accuracies = []
    with tempfile.TemporaryDirectory() as folder:
        unpack_flowers(Path(folder))
        for seed in range(options.seeds):
            result = measure(f"flowers, seed {seed}", partial(_rung, folder, seed=seed, **settings))
            accuracies.append(result.accuracy)
            yield result
    mean = statistics.mean(accuracies)
    yield Verdict("mean accuracy on the flowers", mean, "≥ 0.89", mean >= 0.89)


def loop(options: argparse.Namespace) -> Rows:
    from benchmarks.loop import FLOOR, overhead

    share = overhead()
    yield Verdict("the loop's own cost", share, f"< {FLOOR}", share < FLOOR)


def architectures(options: argparse.Namespace) -> Rows:
    """Each default recipe, cut to two epochs of a subsample. Chance is 0.1."""
    from rung.nets.vision import ARCHITECTURES

    images, labels = image_peers.read(FASHION, "train")
    data, lowest = (images[:SUBSAMPLE], labels[:SUBSAMPLE]), 1.0
    for model in options.models or ARCHITECTURES:
        yield (result := measure(model, partial(_rung, data, model=model, epochs=2)))
        lowest = min(lowest, result.accuracy)
    yield Verdict("the least accurate architecture", lowest, "≥ 0.3", lowest >= 0.3)


PARTS: dict[str, Callable[[argparse.Namespace], Rows]] = {
    "race": race,
    "ten-minutes": ten_minutes,
    "flowers": flowers,
    "flowers-five-minutes": partial(flowers, budget="5m"),
    "loop": loop,
    "architectures": architectures,
}


def _line(row: Measure | Verdict) -> str:
    if isinstance(row, Verdict):
        return (
            f"{row.name:36} {row.value:7.3f}  floor {row.floor}: {'met' if row.met else 'MISSED'}"
        )
    line = f"{row.name:36} {row.accuracy:7.2%} {row.seconds:6.1f} s {row.cpu_seconds:6.1f} s of CPU"
    if row.others_seconds > DISTURBED * row.seconds:
        line += f"  (disturbed: other programs took {row.others_seconds:.0f} s of CPU)"
    return line


def main() -> int:
    parser = argparse.ArgumentParser(description="rung on images, against its floors.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--peers", nargs="*", choices=image_peers.PEERS, default=image_peers.PEERS)
    parser.add_argument("--least-epochs", type=int, choices=range(1, MAX_EPOCHS + 1), default=2)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if strange := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {strange.pop()!r}")
    results: dict[str, list[Measure | Verdict]] = {part: [] for part in options.parts or PARTS}
    for part, rows in results.items():
        for row in PARTS[part](options):
            rows.append(row)
            print(_line(row), file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps({part: [*map(asdict, rows)] for part, rows in results.items()}))
    return any(
        isinstance(row, Verdict) and not row.met for rows in results.values() for row in rows
    )


if __name__ == "__main__":
    sys.exit(main())
