"""The costlier probes, on a stored run and the data that it was trained on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rung.data.reading import level_key, read_table
from rung.data.table import find_column
from rung.errors import RungError
from rung.fit import results
from rung.fit.checking import data_checks
from rung.fit.diagnosing import diagnose
from rung.fit.measuring import Fitted
from rung.fit.pipeline import located
from rung.fit.preparing import prepare
from rung.jobs import Workshop
from rung.run import folder
from rung.search.rounds import narrowed
from rung.settings import Reading, Settings
from rung.settings.parsing import validated
from rung.task import Sources
from rung.training.devices import resolve_device

_FREE = {"target", "dev", "test", "human_error", "device", "examples", "model"}


def revisit(stored: folder.Stored, sources: Sources, changes: Settings, tags: Any) -> None:
    """Diagnose the run again, thoroughly, and store the result. The model stays as it is."""
    manifest, path = stored.manifest, stored.path
    if other := changes.given().keys() - _FREE:
        raise RungError(f"A trained run cannot take another {' or '.join(sorted(other))}.")
    if sources.data is None and manifest.data is None:
        raise RungError(f"{path} was trained on data in memory. Give that data again, as --data.")
    settings = validated(manifest.settings | {"device": "auto"} | changes.given())
    prepared = prepare(located(sources, settings, manifest.data), settings)
    if prepared.fingerprint != manifest.fingerprint:
        raise RungError(
            f"This is not the data that {path} was trained on. "
            "Name those files with --data, --dev and --test."
        )
    arrays = stored.arrays(folder.MEASURED)
    rows = {name: arrays[name]["rows"].numpy() for name in stored.summary.scores}
    raw = {name: arrays[name]["values"].numpy() for name in rows}
    workshop = Workshop(resolve_device(settings.device))
    plan = prepared.task.plan(prepared.examples, prepared.split, None, workshop)
    sheet = None if tags is None else read_tags(tags, prepared.examples.ids[rows["dev"]])
    checks = data_checks(prepared)
    prepared = replace(prepared, split=narrowed(prepared.split, rows["dev"]))
    before, model = stored.summary, stored.model(prepared.task)
    fitted = Fitted(prepared, model, workshop.device, rows, raw, before.refitted)
    found = diagnose(fitted, checks, plan, workshop, thorough=True, tags=sheet)
    after = results.summary(fitted, found, before.trials)
    summary = replace(
        before, ladder=after.ladder, gaps=after.gaps, findings=after.findings, advice=after.advice
    )
    folder.replace_files(path, results.diagnosis_files(summary, found))


def read_tags(source: Any, ids: np.ndarray) -> pd.DataFrame:
    """The column ``tags`` of a table such as errors.csv, for each of ``ids``."""
    table = read_table(source, Reading(), cells=["id", "tags"], optional=["split"])
    cells = pd.DataFrame({name: own.reset_index(drop=True) for name, own in table.cells.items()})
    if "split" in cells:
        cells = cells[cells["split"].map(level_key) == "dev"]
    keys, known = cells["id"].map(level_key), pd.Index(map(level_key, ids.tolist()))
    if len(strange := cells["id"][~keys.isin(known)]):
        raise RungError(
            f"In {table.source}, {len(strange):,} ids are not in the run's dev set, such as "
            f"{strange.iloc[0]!r}. Tag the run's own errors.csv."
        )
    tagged = cells["tags"].fillna("").astype(str).groupby(keys).agg(";".join)
    name = find_column("tags", table.header, table.source)
    return pd.DataFrame({name: pd.Categorical(tagged.reindex(known).replace("", None))})
