"""The verbs of the command line, with the same names and arguments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from rung.api.results import Checked, Evaluated
from rung.api.runs import Run, destination
from rung.data import pairs
from rung.errors import RungError
from rung.exporting.record import Export
from rung.fit import checks
from rung.fit.pipeline import fit, resolve_sources
from rung.fit.preparation import prepare
from rung.nets.own import OWN
from rung.settings import Settings
from rung.settings.parsing import merge_settings, read_config, validate_settings
from rung.task import Samples, Sources


def train(
    data: Any = None,
    target: Any = None,
    *,
    dev: Any = None,
    test: Any = None,
    model: str | nn.Module | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    config: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Read, check, split, train and diagnose, and store the run in ``out`` or under ``runs/``.

    ``data`` is a path, a DataFrame, arrays or lists ``(X, y)``, or a torch ``Dataset``.
    ``target`` names one or more columns or a file of translations, or is ``y``. ``model`` is a
    name, or your own module, of which a copy is trained. Any other keyword is a setting.
    """
    sources, valid = gather(data, target, dev, test, model, config, settings)
    path = fit(sources, valid, destination(out), resume)
    run = Run(path, sources.module)
    run.report()
    return run


def load(run: Run | str | Path, *, model: nn.Module | None = None) -> Run:
    """Open a run folder. To predict, a run of your own module needs a ``model`` like it."""
    return Run(run.path if isinstance(run, Run) else run, model)


def predict(
    run: Run | str | Path,
    data: Any,
    *,
    out: str | Path | None = None,
    keep: str | Sequence[str] = (),
    coverage: float | None = None,
    explain: bool = False,
    effects: bool = False,
    pictures: str | Path | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """One result for each input, in order."""
    return opened(run).predict(
        data,
        out=out,
        keep=keep,
        coverage=coverage,
        explain=explain,
        effects=effects,
        pictures=pictures,
        overwrite=overwrite,
        **reading,
    )


def evaluate(run: Run | str | Path, data: Any, **reading: Any) -> Evaluated:
    """Scores on new labelled data."""
    return opened(run).evaluate(data, **reading)


def generate(
    run: Run | str | Path,
    prompt: str = "",
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    **sampling: Any,
) -> Samples:
    """New texts, rows or images from a language model or a generative one."""
    return opened(run).generate(prompt, out=out, overwrite=overwrite, device=device, **sampling)


def export(
    run: Run | str | Path, *, out: str | Path | None = None, overwrite: bool = False
) -> Export:
    """Write the model as ONNX, with all that a program needs to use it without rung."""
    return opened(run).export(out, overwrite=overwrite)


def report(
    run: Run | str | Path,
    *,
    out: str | Path | None = None,
    examples: bool = True,
    overwrite: bool = False,
) -> Path:
    """Write the HTML page again."""
    return opened(run).report(out, examples=examples, overwrite=overwrite)


def check(
    data: Any,
    target: Any = None,
    *,
    dev: Any = None,
    test: Any = None,
    model: str | nn.Module | None = None,
    config: str | Path | None = None,
    **settings: Any,
) -> Checked:
    """The findings about the data alone, with no training. The arguments are as for ``train``."""
    sources, valid = gather(data, target, dev, test, model, config, settings)
    return Checked(**vars(checks.check(prepare(resolve_sources(sources, valid, None), valid))))


def opened(run: Run | str | Path) -> Run:
    return run if isinstance(run, Run) else Run(run)


def gather(
    data: Any,
    target: Any,
    dev: Any,
    test: Any,
    model: str | nn.Module | None,
    config: str | Path | dict[str, Any] | None,
    keywords: dict[str, Any],
) -> tuple[Sources, Settings]:
    """The sources and settings of a call. Keywords win over ``config``: a file or its table."""
    if _are_labels(target, data):
        data, target = (data, target), None
    if pairs.is_table_pair(data):
        data, target = pairs.joined(data, validate_settings({"target": target}).target)
        dev, test = (
            pairs.joined(part, target)[0] if pairs.is_table_pair(part) else part
            for part in (dev, test)
        )
    if not isinstance(model, str | nn.Module | None):
        raise RungError(f"model is a name or an instance of nn.Module, so not {model!r}.")
    module = model if isinstance(model, nn.Module) else None
    named = {"target": target, "model": model if module is None else OWN, **keywords}
    named |= {
        key: os.fspath(part) for key, part in (("dev", dev), ("test", test)) if _is_path(part)
    }
    settings = validate_settings(named)
    if config:
        stored = config if isinstance(config, dict) else read_config(config)
        settings = merge_settings(validate_settings(stored), settings)
    return Sources(data, dev, test, module), settings


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _are_labels(target: Any, data: Any) -> bool:
    """Whether ``target`` is ``y``, and not the names of columns."""
    if data is None or _is_path(data) or isinstance(data, tuple) or isinstance(target, pd.Index):
        return False
    if not isinstance(target, list | tuple):
        return getattr(target, "ndim", 0) > 0
    return len(target) == len(data) and not all(
        one in getattr(data, "columns", ()) for one in target
    )
