"""The CPU seconds of a default run's diagnosis, against those of its training.

Each run has a new process, so the diagnosis pays for the libraries that it alone imports.
"""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import rung
from benchmarks.diagnosis.case import cached
from benchmarks.sources import TABLES, data_folder
from rung.workflows.train import pipeline

NAMES = ("titanic", "phoneme", "adult")
STAGES = {"run_search": "training"} | dict.fromkeys(
    ("data_checks", "fit_calibration", "diagnose"), "diagnosis"
)


def _measure(name: str) -> dict[str, float]:
    table = next(table for table in TABLES if table.name == name)
    seconds = dict.fromkeys(STAGES.values(), 0.0)

    def timed(stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        began = time.process_time()
        result = function(*arguments)
        seconds[stage] += time.process_time() - began
        return result

    with ExitStack() as stack:
        for function, stage in STAGES.items():
            wrapped = partial(timed, stage, getattr(pipeline, function))
            stack.enter_context(mock.patch.object(pipeline, function, wrapped))
        out = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        rung.train(data_folder() / "tables" / table.file, table.target, out=out)
    return seconds | {"share": seconds["diagnosis"] / seconds["training"]}


def _afresh(name: str) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_measure, name).result()


def figures(tuning: bool, folder: Path) -> dict[str, dict[str, float]]:
    """No threshold rests on cost, so the tables are the same for tuning."""
    return {name: cached(folder, name, dict[str, float], partial(_afresh, name)) for name in NAMES}
