"""Inputs that are JSON values: rows, texts and tensors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rung.core.errors import RungError, listing
from rung.data.reading import level_key
from rung.data.reading.nested import flat_row
from rung.data.text.pairs import TextPair, halves
from rung.serving.kinds.base import Kind
from rung.serving.kinds.files import Images, Sounds
from rung.serving.refusals import json_name

_CELLS = frozenset({str, int, float, bool, type(None)})
_LEVELS_SHOWN = 100


class Rows(Kind):
    """Rows of a table. As in JSON Lines, a key that only some rows lack is a missing value."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.input_spec.columns)

    @cached_property
    def _wanted(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def _of_text(self) -> list[str]:
        names = (c.name for c in self.input_spec.columns if c.kind in ("text", "labels"))
        return [name for name in names if name not in self.input_spec.files]

    def _parse_items(self, items: Sequence[Any]) -> list[Any]:
        rows, lacking = [], Counter[str]()
        for place, item in enumerate(items):
            if not isinstance(item, dict):
                raise RungError(
                    f"Input {place} is {json_name(item)}. A row is an object with the keys "
                    f"{listing(self.names, most=10)}."
                )
            row = dict(item)
            if not self._wanted <= row.keys():
                row = flat_row(row, self._wanted)
                lacking.update(self._complete(row))
            for name in self.names:
                if (kind := type(cell := row[name])) not in _CELLS:
                    row[name] = _cell(cell, name, place)
                elif kind is float and cell != cell:
                    row[name] = None
            rows.append(row)
        if lacking and (absent := [name for name in lacking if lacking[name] == len(rows)]):
            raise RungError(
                f"The rows lack {listing(absent, most=10)}, which the model was trained with. "
                "For a missing value, send null."
            )
        return rows

    def _complete(self, row: dict[str, Any]) -> list[str]:
        """Fill in each name from a key that differs only in case. Return those left missing."""
        spare: dict[str, list[str]] = {}
        for key in row.keys() - self._wanted:
            spare.setdefault(level_key(key), []).append(key)
        missing = []
        for name in (name for name in self.names if name not in row):
            alike = spare.pop(level_key(name), ())
            row[name] = row.pop(alike[0]) if len(alike) == 1 else None
            if len(alike) != 1:
                missing.append(name)
        return missing

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        names = self._of_text
        self._check_characters(sum(len(str(row[name])) for row in inputs for name in names))
        for name, kind in self.input_spec.files.items():
            files = (Images if kind == "image" else Sounds)(
                replace(self.input_spec, kind=kind), self.limits
            )
            files.validate([row[name] for row in inputs if row[name]])

    def source(self, inputs: Sequence[Any]) -> list[Any]:
        return [{name: row.get(name) for name in self.names} for row in inputs]

    def schema(self) -> dict[str, Any]:
        columns = {}
        for column in self.input_spec.columns:
            types = ["number", "string"] if column.kind in ("number", "date") else ["string"]
            types += {"category": ["number", "boolean"], "labels": ["array"]}.get(column.kind, [])
            columns[column.name] = {"type": [*types, "null"], "description": column.kind}
            if levels := [level for level in self.input_spec.levels.get(column.name, ()) if level]:
                columns[column.name]["examples"] = levels[:_LEVELS_SHOWN]
        return {"title": "row", "type": "object", "properties": columns, "required": self.names}

    def blank(self) -> Any:
        return dict.fromkeys(self.names)


def _cell(cell: Any, name: str, place: int) -> Any:
    if isinstance(cell, np.generic):
        return None if cell != cell else cell.item()
    if isinstance(cell, list) and all(type(item) in _CELLS for item in cell):
        return cell
    raise RungError(
        f"Column {name!r} of input {place} is {json_name(cell)}. A cell is a number, a string, "
        "true, false, null, or a list of labels."
    )


class Texts(Kind):
    """Texts. Where the training table had columns of text, an object of those will do as well."""

    def _parse_items(self, items: Sequence[Any]) -> list[Any]:
        return [self._text(item, place) for place, item in enumerate(items)]

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        self._check_characters(sum(map(len, inputs)))

    def _text(self, item: Any, place: int) -> str:
        if isinstance(item, str):
            return item
        names = [column.name for column in self.input_spec.columns]
        if names and isinstance(item, dict):
            cells = [item.get(name, 0) for name in names]
            if all(cell is None or isinstance(cell, str) for cell in cells):
                join = TextPair.of if len(cells) == 2 else "\n".join
                return join([(cell or "").strip() for cell in cells])
        other = f", or an object with strings for {listing(names)}" if names else ""
        raise RungError(f"Input {place} is {json_name(item)}. A text is a string{other}.")

    def source(self, inputs: Sequence[Any]) -> list[Any]:
        """The log and the page hold a pair as one string, with a line break between its texts."""
        paired = len(self.input_spec.columns) == 2
        return [TextPair.of(halves(text)) if paired and "\n" in text else text for text in inputs]

    def schema(self) -> dict[str, Any]:
        if not (names := [column.name for column in self.input_spec.columns]):
            return {"title": "text", "type": "string"}
        columns = {name: {"type": ["string", "null"]} for name in names}
        row = {"type": "object", "properties": columns, "required": names}
        return {"title": "text", "anyOf": [{"type": "string"}, row]}

    def blank(self) -> Any:
        return "\n".join("a" * max(len(self.input_spec.columns), 1))


class Tensors(Kind):
    """Nested lists of numbers, in one fixed shape."""

    def _parse_items(self, items: Sequence[Any]) -> list[Any]:
        shape, whole = self.input_spec.shape, self.input_spec.whole
        for place, item in enumerate(items):
            try:
                array = np.array(item)
            except ValueError:
                array = np.array(None)
            fits = array.shape == shape and array.dtype.kind in ("bi" if whole else "bif")
            if not (fits and (np.abs(array.astype(float)) < np.finfo(np.float32).max).all()):
                numbers = "whole numbers" if whole else "finite numbers"
                raise RungError(f"Input {place} should be {numbers} in the shape {list(shape)}.")
        return list(items)

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        """Their shape is fixed."""

    def source(self, inputs: Sequence[Any]) -> list[Any]:
        return [np.array(x, np.int64 if self.input_spec.whole else np.float32) for x in inputs]

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": "integer" if self.input_spec.whole else "number"}
        for size in reversed(self.input_spec.shape):
            schema = {"type": "array", "items": schema, "minItems": size, "maxItems": size}
        return schema | {"title": "tensor"}

    def blank(self) -> Any:
        return np.zeros(self.input_spec.shape, int).tolist()
