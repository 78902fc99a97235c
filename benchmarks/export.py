"""What exporting a run costs, and how quickly it then predicts beside PyTorch.

Both go through rung's own ``predict`` on examples that have already been read, so the times are
those of the networks and of whatever search follows them. Each is the median of several calls.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import rung
from benchmarks.sources import TABLES, data_folder
from rung.run import folder
from rung.workflows.export import onnx_predictor
from rung.workflows.predict.inference import Predictor

BATCH = 256

Case = tuple[str, Any, Any, dict[str, Any]]
"""A name, the training data, new inputs, and settings."""


def cases(small: bool) -> Iterator[Case]:
    short = {"epochs": 1, "trials": 1} if small else {}
    table = next(one for one in TABLES if one.name == ("titanic" if small else "adult"))
    train, test = table.split()
    yield table.name, train, test, {"target": table.target, **short}
    digits = load_digits()
    images = (15 * digits.images).astype(np.uint8)[: 300 if small else None]
    yield "digits, cnn", (images, digits.target[: len(images)]), images, {"task": "image", **short}
    if not small:
        text = next((data_folder() / "text").glob("tinyshakespeare*"))
        lines = ["To be, or not to be, that is the question:"] * BATCH
        yield "tinyshakespeare, lstm", text, lines, {"task": "language-model", "budget": "60s"}


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = perf_counter()
        action()
        times.append(perf_counter() - began)
    return 1e3 * median(times[1:])


def measured(case: Case, out: Path, repeats: int) -> str:
    name, data, new, settings = case
    run = rung.train(data, out=out, device="cpu", **settings)
    began, export = perf_counter(), run.export()
    cells = [name, f"{perf_counter() - began:.1f} s"]
    cells.append(f"{max(graph.difference for graph in export.graphs):.0e}")
    plain = Predictor.of(folder.read(out), None, {"device": "cpu"})
    quick = onnx_predictor(plain)
    assert quick is not None
    for count in (1, BATCH):
        examples = plain.task.examples(new[:count], labelled=False)
        for one in (plain, quick):
            predict = partial(one.values, examples, np.arange(len(examples.ids)))
            cells.append(f"{milliseconds(predict, repeats):.2f} ms")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="two tiny runs, to try the script")
    small = parser.parse_args().small
    times = (f"{count}, {way}" for count in ("One", BATCH) for way in ("PyTorch", "ONNX"))
    print(f"| Run | Export | Difference | {' | '.join(times)} |")
    print("| --- " * 7 + "|")
    for case in cases(small):
        with TemporaryDirectory() as scratch:
            print(measured(case, Path(scratch, "run"), 5 if small else 50), flush=True)


if __name__ == "__main__":
    main()
