"""Data sets as Hugging Face keeps them: files for each split, and class names in the metadata."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from rung.core.errors import RungError, listing
from rung.data.class_folders import TRAIN, part_named
from rung.data.reading.cells import Cells, pack
from rung.data.reading.json_rows import holds_rows
from rung.data.reading.sheet import Chunk, Extent, Sheet
from rung.data.reading.streams import format_suffix
from rung.data.splits import DEV, TEST
from rung.data.trees import Folder, is_documentation

_FORMATS = ((".parquet", ".pq"), (".jsonl", ".ndjson"), (".csv",), (".tsv",), (".json",))
_BESIDE = re.compile(r"dataset_(infos?|dict)\.json|state\.json|_SUCCESS|.*\.(py|md|ya?ml|crc)")
_SHARD = re.compile(r"\d+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|-[0-9a-f]{16}")
_CONTAINERS = ("Sequence", "List", "LargeList")

Names = list[str] | dict[str, Any]
"""A feature's class names or, for an object, those of its fields."""


@dataclass(frozen=True)
class Shards:
    """Files that hold one table's rows between them, in order."""

    files: tuple[Path, ...]

    def __str__(self) -> str:
        return f"{self.files[0]} and {len(self.files) - 1:,} more"


def split_files(folder: Path) -> dict[int, Path | Shards]:
    """The table of each split, if a folder holds nothing but such tables and their documentation.

    The name of a file or of its folder says its split. Numbered files that name none, such as
    Spark's ``part-00000.parquet``, are all for training.
    """
    files = {}
    for name, file in Folder(folder).walk():
        if not (is_documentation(name) or _BESIDE.fullmatch(name.rpartition("/")[2])):
            if not any(format_suffix(file) in suffixes for suffixes in _FORMATS):
                return {}
            files[name] = Path(str(file))
    for suffixes in _FORMATS:  # The same data may be there in several.
        if names := sorted(name for name in files if format_suffix(files[name]) in suffixes):
            break
    if suffixes[0] == ".json" and not all(holds_rows(files[name]) for name in names):
        return {}
    splits: dict[int | None, list[str]] = {}
    for name in names:
        steps = (part_named(step) for step in name.split("/")[::-1])
        splits.setdefault(next((part for part in steps if part is not None), None), []).append(name)
    if list(splits) == [None] and suffixes[0] == ".parquet":
        splits = {TRAIN: splits[None]}
    tables: dict[int, Path | Shards] = {}
    for part in (part for part in (TRAIN, DEV, TEST) if part in splits):
        if len({_SHARD.sub("", name) for name in splits[part]}) > 1:
            raise RungError(
                f"{folder} holds several tables for one split: {listing(splits[part], 3)}. "
                "Name one file, or the folder of one subset."
            )
        numbered = sorted(splits[part], key=lambda name: (len(name), name))
        paths = tuple(files[name] for name in numbered)
        tables[part] = Shards(paths) if paths[1:] else paths[0]
    return tables


class JoinedSheet(Sheet):
    """The rows of several sheets with the same columns, one after another."""

    def __init__(self, source: str, sheets: Sequence[Sheet]) -> None:
        first = sheets[0]
        super().__init__(source, first.names, separator=first.separator, remarks=first.remarks)
        self.sheets = sheets
        for sheet in sheets:
            if unlike := set(sheet.names) ^ set(first.names):
                raise RungError(
                    f"{sheet.source} and {first.source} are parts of one table, but only one has "
                    f"the column {listing(sorted(unlike))}."
                )
            self.nested |= {first.names.index(sheet.names[at]) for at in sheet.nested}

    @property
    def textual(self) -> Sequence[int]:
        return self.sheets[0].textual

    def head(self, wanted: Sequence[int]) -> Chunk:
        return self.sheets[0].head(wanted)

    def extent(self) -> Extent:
        extents = [sheet.extent() for sheet in self.sheets]
        return Extent(sum(one.rows for one in extents), sum(one.size for one in extents))

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        for sheet in self.sheets:
            sheet.cache, sheet.width = self.cache, self.width
            places = {name: at for at, name in enumerate(sheet.names)}
            own = {at: places[self.names[at]] for at in wanted}
            for chunk in sheet.chunks(list(own.values())):
                yield {at: chunk[place] for at, place in own.items()}


def class_names(schema: pa.Schema) -> dict[str, Any]:
    """The ``Names`` of each column of a Parquet file whose metadata has a ``ClassLabel`` for it."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: names for name in features if (names := _names_in(features[name]))}
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _names_in(feature: Any) -> Names | None:
    if isinstance(feature, list):
        return _names_in(feature[0]) if feature else None
    if not isinstance(feature, dict):
        return None
    kind = feature.get("_type")
    if kind == "ClassLabel":
        return [str(name) for name in feature["names"]]
    if isinstance(kind, str):
        return _names_in(feature["feature"]) if kind in _CONTAINERS else None
    return {key: names for key in feature if (names := _names_in(feature[key]))}


def with_names(cells: pa.Array, names: Names | None) -> Cells:
    """``cells`` with class names for their numbers. -1, as in a hidden test set, is missing."""
    if not names:
        return cells
    named = [_name(cell, names) for cell in cells.to_pylist()]
    is_flat = pa.types.is_integer(cells.type)
    return pa.array(named, pa.string()).dictionary_encode() if is_flat else pack(named)


def _name(value: Any, names: Names | None) -> Any:
    if isinstance(value, list):
        return [_name(item, names) for item in value]
    if isinstance(value, dict) and isinstance(names, dict):
        return {key: _name(item, names.get(key)) for key, item in value.items()}
    if isinstance(value, int) and isinstance(names, list):
        return names[value] if 0 <= value < len(names) else None
    return value
