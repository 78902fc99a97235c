"""The costlier probes, on a stored run and the data that it was trained on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rung import files
from rung.data.reading import level_key, read_table
from rung.data.table import find_column
from rung.errors import RungError
from rung.fit import results
from rung.fit.checking import data_checks
from rung.fit.diagnosing import diagnose
from rung.fit.reopening import reopened
from rung.jobs import Workshop
from rung.run import folder
from rung.settings import Reading, Settings
from rung.task import Sources


def revisit(stored: folder.Stored, sources: Sources, changes: Settings, tags: Any) -> None:
    """Diagnose the run again, thoroughly, and store the result. The model stays as it is."""
    run, before = reopened(stored, sources, changes), stored.summary
    fitted, checks = run.fitted, data_checks(run.prepared)
    sheet = None if tags is None else read_tags(tags, run.prepared.examples.ids[fitted.rows["dev"]])
    found = diagnose(fitted, checks, run.plan, Workshop(fitted.device), thorough=True, tags=sheet)
    after = results.summary(fitted, found, before.trials)
    summary = replace(
        before, ladder=after.ladder, gaps=after.gaps, findings=after.findings, advice=after.advice
    )
    files.write_together(stored.path, results.diagnosis_files(summary, found))


def read_tags(source: Any, ids: np.ndarray) -> pd.DataFrame:
    """The column ``tags`` of a table such as errors.csv, for each of ``ids``."""
    table = read_table(source, Reading(), cells=["id", "tags"], optional=["split"])
    cells = pd.DataFrame({name: own.reset_index(drop=True) for name, own in table.cells.items()})
    if "split" in cells:
        cells = cells[cells["split"].map(level_key) == "dev"]
    if cells["tags"].fillna("").astype(str).str.strip().eq("").all():
        raise RungError(f"{table.source} has no tag in any row of dev. Fill in its column 'tags'.")
    keys, known = cells["id"].map(level_key), pd.Index(map(level_key, ids.tolist()))
    if len(strange := cells["id"][~keys.isin(known)]):
        raise RungError(
            f"In {table.source}, {len(strange):,} ids are not in the run's dev set, such as "
            f"{strange.iloc[0]!r}. Tag the run's own errors.csv."
        )
    tagged = cells["tags"].fillna("").astype(str).groupby(keys).agg(";".join)
    name = find_column("tags", table.header, table.source)
    return pd.DataFrame({name: pd.Categorical(tagged.reindex(known).replace("", None))})
