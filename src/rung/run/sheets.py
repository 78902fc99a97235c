"""A run's CSV files that people write in. Writing one again keeps what they have added."""

from collections.abc import Mapping
from io import BytesIO
from itertools import count
from pathlib import Path

import pandas as pd

from rung.core import files, progress
from rung.core.errors import RungError
from rung.data.reading import level_key, read_table
from rung.data.writers import csv_text
from rung.settings import Reading

ERRORS, LABEL_ERRORS, TAGS = "errors.csv", "label-errors.csv", "tags.csv"
_KEYS = ("split", "id", "target")


def with_annotations(run: Path, contents: Mapping[str, bytes]) -> dict[str, bytes]:
    """Merge into ``contents`` what a person has added to the run's earlier sheets."""
    sheets = [name for name in (ERRORS, LABEL_ERRORS) if name in contents and (run / name).exists()]
    return {**contents, **{name: _merge(run / name, contents[name]) for name in sheets}}


def _merge(path: Path, content: bytes) -> bytes:
    """The new sheet with the old one's added columns and tags, matched by example.

    An annotated row that the new sheet lacks goes to its end, without a score.
    """
    new = pd.read_csv(BytesIO(content), dtype=str, keep_default_na=False)
    keys = [name for name in _KEYS if name in new]
    try:
        old = _read_cells(path, keys)
    except RungError as error:
        _set_aside(path, error)
        return content
    added = [name for name in old if name not in new or name == "tags"]
    old = old[old[added].ne("").any(axis=1)].drop(columns="score", errors="ignore")
    if not added:
        return content
    new.index, old.index = _example_keys(new, keys), _example_keys(old, keys)
    new[added] = old[added].reindex(new.index)
    merged = pd.concat([new, old[~old.index.isin(new.index)]])
    return csv_text(merged.fillna("").reset_index(drop=True)).encode()


def _read_cells(path: Path, keys: list[str]) -> pd.DataFrame:
    """Every cell as text, however a spreadsheet has saved the file."""
    header = read_table(path, Reading(), stored=(), cells=keys).header
    cells = read_table(path, Reading(), stored=(), cells=header).cells
    return pd.DataFrame({name: cells[name].to_numpy(object) for name in header}).fillna("")


def _example_keys(sheet: pd.DataFrame, keys: list[str]) -> pd.Index:
    """A distinct key for each row: its example, and how often that has come before."""
    examples = pd.Series(
        [repr([*map(level_key, row)]) for row in sheet[keys].to_numpy()], dtype=str
    )
    return pd.Index(examples + examples.groupby(examples).cumcount().astype(str))


def _set_aside(path: Path, cause: RungError) -> None:
    copies = (path.with_stem(f"{path.stem}-earlier-{number}") for number in count(1))
    copy = next(copy for copy in copies if not copy.exists())
    files.write(copy, path.read_bytes())
    progress.warn(f"{path.name} is written anew, and the earlier one is kept as {copy}. {cause}")
