"""Label Studio's exports: JSON, JSON-MIN, CSV and TSV.

JSON has a task for each example, with its ``data`` and its annotations, each a list of results.
JSON-MIN has a flat row for each annotation, in which the results of one control share a column.
CSV is JSON-MIN with JSON in its cells. A table is read from the flat form (``flat_rows``,
``plain_value``), and regions of images from ``read_export``.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rung.core.errors import RungError
from rung.data.reading.cells import Cells, as_text
from rung.data.reading.delimited import DelimitedSheet
from rung.data.reading.streams import format_suffix, open_bytes, open_json
from rung.data.trees import File
from rung.settings import Reading

ANNOTATION_ID = "annotation_id"
_ALWAYS = frozenset({ANNOTATION_ID, "annotator"})
BOOKKEEPING = _ALWAYS | {"id", "lead_time", "created_at", "updated_at", "agreement", "history"}
_VALUES = ("choices", "taxonomy", "rating", "number", "datetime", "text")
_SIZES = ("original_width", "original_height", "image_rotation")
_SHAPES = ("rectangle", "polygon", "keypoint", "ellipse", "brush")
_MARKS = (b"annotations", b"completions", ANNOTATION_ID.encode())
_KINDS_BY_KEY = {  # An answer about a region repeats its place, so answers come first.
    **{key: "textarea" if key == "text" else key for key in _VALUES},
    "points": "polygon",
    "rle": "brush",
    "radiusX": "ellipse",
    "height": "rectangle",
    "x": "keypoint",
}
_START_BYTES = 1 << 20


@dataclass(frozen=True)
class Result:
    """One answer or region. ``name`` is its control's, and ``kind`` is as ``rectanglelabels``.

    ``value`` is Label Studio's own, with the image's ``original_width`` and ``original_height``.
    The results of one region share an ``id``. Only the full JSON has a ``parent``.
    """

    name: str
    kind: str
    value: Mapping[str, Any]
    id: str | None = None
    parent: str | None = None

    @property
    def labels(self) -> list[str]:
        """The region's class names, or the choices."""
        keys = [key for key in self.value if key.endswith("labels")] or ["choices"]
        return [str(label) for key in keys for label in self.value.get(key) or ()]


@dataclass(frozen=True)
class Item:
    """One task's data and results. ``results`` is ``None`` if nobody has annotated it."""

    data: Mapping[str, Any]
    results: list[Result] | None


def is_flat_export(header: Iterable[str]) -> bool:
    """Whether these are the columns of JSON-MIN or CSV."""
    return set(header) >= _ALWAYS


def is_task(record: object) -> bool:
    """Whether a JSON value is a task of the full export."""
    if not isinstance(record, dict) or not isinstance(record.get("data"), dict):
        return False
    annotations = record.get("annotations", record.get("completions"))
    return isinstance(annotations, list) and all(
        isinstance(annotation, dict) and isinstance(annotation.get("result"), list)
        for annotation in annotations
    )


def _annotations(task: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those that were submitted, not skipped. If any is marked as ground truth, only those."""
    given = task.get("annotations", task.get("completions"))
    done = [item for item in given if not (item.get("was_cancelled") or item.get("skipped"))]
    return [item for item in done if item.get("ground_truth")] or done


def _results(annotation: Mapping[str, Any]) -> list[Result]:
    """In drawing order. A relation between two regions has no value, and is no result."""
    return _with_labels(
        Result(
            str(given.get("from_name")),
            str(given.get("type", "")).lower(),
            given["value"] | {key: given[key] for key in _SIZES if key in given},
            given.get("id"),
            given.get("parentID"),
        )
        for given in annotation["result"]
        if isinstance(given, dict) and isinstance(given.get("value"), dict)
    )


def _with_labels(given: Iterable[Result]) -> list[Result]:
    """A shape and its separate ``Labels`` share an id, and become one result."""
    results: list[Result] = []
    places: dict[str, int] = {}
    for result in given:
        if result.id and (result.kind == "labels" or result.kind in _SHAPES):
            place = places.setdefault(result.id, len(results))
            first = results[place] if place < len(results) else result
            shape, label = (first, result) if result.kind == "labels" else (result, first)
            if shape.kind in _SHAPES and label.kind == "labels":
                value = {**first.value, **result.value}
                results[place] = replace(shape, kind=f"{shape.kind}labels", value=value)
                continue
        results.append(result)
    return results


def flat_rows(task: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A task as JSON-MIN has it: a row for each annotation, or one row if it has none."""
    for annotation in _annotations(task) or [{"result": []}]:
        answers: dict[str, list[Any]] = {}
        for result in _results(annotation):
            answers.setdefault(result.name, []).append(result.value)
        annotator = annotation.get("completed_by")
        yield {
            **task["data"],
            **answers,
            "id": task.get("id"),
            "annotator": annotator.get("id") if isinstance(annotator, dict) else annotator,
            ANNOTATION_ID: annotation.get("id", 0 if annotation["result"] else None),
            **{key: annotation.get(key) for key in ("created_at", "updated_at", "lead_time")},
        }


def is_answer(cell: object) -> bool:
    """Whether a flat row's cell holds results, in a form that the task's data would not have."""
    values = cell if isinstance(cell, list) else [cell]
    return bool(values) and all(isinstance(value, dict) and _kind(value) for value in values)


def _kind(value: Mapping[str, Any]) -> str | None:
    """The control's type, which the flat forms leave out."""
    if labelled := [key for key in value if key.endswith("labels")]:
        return labelled[0]
    if "original_width" in value:
        return next((kind for key, kind in _KINDS_BY_KEY.items() if key in value), None)
    if len(value) == 1 and (key := next(iter(value))) in _VALUES:
        return _KINDS_BY_KEY[key]
    return None


def plain_value(cell: Any) -> Any:
    """Results for a whole example as a list of labels, texts or numbers. Regions stay as given."""
    if not is_answer(cell):
        return cell
    values = cell if isinstance(cell, list) else [cell]
    if any(len(value) > 1 for value in values):
        return values
    answers = [answer for value in values for answer in value.values()]
    items = [item for one in answers for item in (one if isinstance(one, list) else [one])]
    return ["/".join(map(str, item)) if isinstance(item, list) else item for item in items]


def read_export(file: File, reading: Reading) -> list[Item] | None:
    """Each task of an export, or ``None`` if the file is no export.

    Of several annotations, it takes the ground truth or else the latest. In the flat forms a single
    choice or text cannot be told from the task's data, and stays among it.
    """
    try:
        records = _records(file, reading)
    except (RungError, ValueError, RecursionError):
        return None
    if records and all(map(is_task, records)):
        return [_item_of_task(task) for task in records]
    if not (records and all(isinstance(row, dict) and is_flat_export(row) for row in records)):
        return None
    latest: dict[object, dict[str, Any]] = {}
    for place, row in enumerate(records):
        task = row.get("id") or (place,)
        latest[task] = max(latest.get(task, row), row, key=_created)
    return [_item_of_row(row) for row in latest.values()]


def _records(file: File, reading: Reading) -> list[Any]:
    if (suffix := format_suffix(file)) not in (".json", ".csv", ".tsv"):
        return []
    with open_bytes(file, reading) as stream:
        start = stream.read(_START_BYTES).replace(b"\0", b"")
    is_coco = b'"images"' in start and b'"result"' not in start and _MARKS[2] not in start
    if is_coco or not any(mark in start for mark in _MARKS):
        return []
    if suffix == ".json":
        with open_json(file, reading) as text:
            return content if isinstance(content := json.load(text), list) else [content]
    sheet = DelimitedSheet(file, reading, None)
    chunks = sheet.chunks(range(len(sheet.names))) if is_flat_export(sheet.names) else ()
    rows = (row for chunk in chunks for row in zip(*map(_from_csv, chunk.values()), strict=True))
    return [dict(zip(sheet.names, row, strict=True)) for row in rows if any(row)]


def _from_csv(cells: Cells) -> Iterator[Any]:
    for cell in as_text(cells).to_pylist():
        with suppress(ValueError):
            cell = json.loads(cell) if cell.startswith(("[", "{")) else cell
        yield None if cell == "" else cell


def _created(annotation: Mapping[str, Any]) -> str:
    return str(annotation.get("created_at") or "")


def _item_of_task(task: Mapping[str, Any]) -> Item:
    if not (annotations := _annotations(task)):
        return Item(task["data"], None)
    return Item(task["data"], _results(max(annotations[::-1], key=_created)))


def _item_of_row(row: Mapping[str, Any]) -> Item:
    answers = {name: cell for name, cell in row.items() if is_answer(cell)}
    data = {name: row[name] for name in row if name not in BOOKKEEPING and name not in answers}
    results = _with_labels(one for name in answers for one in _flat_results(name, answers[name]))
    return Item(data, results if results or row[ANNOTATION_ID] is not None else None)


def _flat_results(name: str, cell: Any) -> Iterator[Result]:
    """The flat forms drop a region's id, but repeat its place in each control, so that is one."""
    seen = Counter[str]()
    for value in cell if isinstance(cell, list) else [cell]:
        place = json.dumps({key: value[key] for key in value if key != "labels"}, sort_keys=True)
        seen[place] += 1
        yield Result(name, _kind(value) or "", value, f"{seen[place]} {place}")
