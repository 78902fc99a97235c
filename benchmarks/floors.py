"""What the benchmarks that hold a task to its floors share: figures, runs and the command line."""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import rung
from benchmarks import commands
from benchmarks.sources import data_folder


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    seconds: float
    floor: float | None = None
    lower_is_better: bool = False

    def __str__(self) -> str:
        line = f"{self.name:<58} {self.value:8.4f} {self.seconds:7.0f} s"
        if self.floor is None:
            return line
        met = self.value <= self.floor if self.lower_is_better else self.value >= self.floor
        return f"{line}   floor {self.floor:g}: {'met' if met else 'MISSED'}"


@dataclass(frozen=True)
class Bench:
    """``folder`` takes the runs, and ``data`` holds the public data of one kind."""

    folder: Path
    data: Path
    share: float

    def train(self, name: str, *arguments: object, minutes: float = 0) -> tuple[rung.Run, float]:
        """The budget leaves a little of ``minutes`` for starting, reading and the diagnosis."""
        budget = ("--budget", round(0.96 * 60 * minutes * self.share) - 15) if minutes else ()
        shutil.rmtree(out := self.folder / name, ignore_errors=True)
        finished = commands.rung("train", *arguments, *budget, "--out", out)
        return rung.load(out), finished.seconds

    def unpacked(self, archive: str) -> Path:
        """The one folder of an archive."""
        if not (home := self.folder / Path(archive).stem).exists():
            shutil.unpack_archive(self.data / archive, home)
        (own,) = home.iterdir()
        return own


def tested(run: rung.Run) -> pd.DataFrame:
    return (
        pd.read_parquet(run.path / "predictions.parquet").query("split == 'test'").sort_values("id")
    )


def main(
    about: str | None, kind: str, every: Iterable[Callable[[Bench], Iterator[Figure]]]
) -> None:
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--share", type=float, default=1.0, help="scales the parts' budgets")
    parser.add_argument("--keep", type=Path, help="a folder in which the runs stay")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no part {min(unknown)}")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(options.keep or Path(temporary), data_folder() / kind, options.share)
        bench.folder.mkdir(parents=True, exist_ok=True)
        for name in options.parts or parts:
            for figure in parts[name](bench):
                print(figure, flush=True)
