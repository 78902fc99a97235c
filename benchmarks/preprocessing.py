"""Whether the default preprocessing of a table keeps its signal, against its floors.

    python -m benchmarks.preprocessing [PART ...] [--keep FOLDER]

A text beside a column of noise must come within one point of the text alone. Integer codes with no
flag must come within 1% of the error that they get with ``--type COL=category``.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from benchmarks import floors
from benchmarks.floors import Bench, Figure
from benchmarks.sources import fifth_rows


def _test_score(
    bench: Bench, name: str, parts: Sequence[pd.DataFrame], metric: str, *flags: str
) -> tuple[float, float]:
    """The score and the seconds of a run on the first of ``parts``, tested on the second."""
    train, test = (bench.folder / f"{name}-{part}.csv" for part in ("train", "test"))
    for frame, path in zip(parts, (train, test), strict=True):
        frame.to_csv(path, index=False)
    run, seconds = bench.train(name, train, "--test", test, "--metric", metric, *flags)
    return run.scores["test"][metric].value, seconds


def text(bench: Bench) -> Iterator[Figure]:
    train, test = (
        pd.read_csv(bench.data / f"text/banking77/{n}.csv.gz") for n in ("train", "test")
    )
    train = train.groupby("category").sample(10, random_state=0).sample(frac=1, random_state=0)
    rng, flags = np.random.default_rng(0), ("accuracy", "--target", "category")
    alone, seconds = _test_score(bench, "alone", (train, test), *flags)
    yield Figure("banking77, 10 a class: accuracy of the text alone", alone, seconds)
    noisy = [part.assign(noise=rng.normal(size=len(part)).round(3)) for part in (train, test)]
    beside = _test_score(bench, "beside", noisy, *flags)
    yield Figure("banking77, 10 a class: beside a column of noise", *beside, round(alone - 0.01, 4))


def _codes(
    bench: Bench, name: str, frame: pd.DataFrame, target: str, metric: str, codes: Sequence[str]
) -> Iterator[Figure]:
    fifth, flags = fifth_rows(len(frame)), (metric, "--target", target)
    parts, types = (frame[~fifth], frame[fifth]), (f"--type={code}=category" for code in codes)
    typed, seconds = _test_score(bench, f"{name}-typed", parts, *flags, *types)
    yield Figure(f"{name}: {metric} with --type", typed, seconds)
    plain, floor = _test_score(bench, name, parts, *flags), round(1.01 * typed, 4)
    yield Figure(f"{name}: {metric} with no flag", *plain, floor, lower_is_better=True)


def amazon(bench: Bench) -> Iterator[Figure]:
    frame = pd.read_csv(bench.data / "more-tables/amazon-employee-access.csv.gz")
    return _codes(bench, "amazon", frame, "ACTION", "log_loss", list(frame.columns[1:]))


def insteval(bench: Bench) -> Iterator[Figure]:
    frame = pd.read_csv(bench.data / "panels/insteval.csv.gz")
    return _codes(bench, "insteval", frame, "rating", "rmse", ("student", "lecturer", "dept"))


if __name__ == "__main__":
    floors.main(__doc__, "", (text, amazon, insteval))
