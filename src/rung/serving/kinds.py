"""The kinds of value that a request may hold: how each is checked, and how it is described.

What leaves here is a list of rows, texts, arrays or bytes. A task reads no such list as a path.
"""

import base64
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from typing import Any, ClassVar

import numpy as np

from rung.data.images.opening import header, too_large
from rung.data.intake import Intake
from rung.data.reading import level_key
from rung.data.sound.decoding import duration, suffix_of
from rung.errors import RungError, listing
from rung.serving.refusals import json_name, over_limit
from rung.settings.serving import Serving

_CELLS = frozenset({str, int, float, bool, type(None)})
_DATA_URL = re.compile(r"data:[\w.+/;=, -]{0,100}?;base64,")
_LEVELS_SHOWN, _BLANK_SIDE, _BLANK_RATE = 100, 32, 16_000


@dataclass(frozen=True)
class Kind(ABC):
    intake: Intake
    limits: Serving = field(default_factory=Serving)

    def parsed(self, items: Any) -> list[Any]:
        """A request's ``inputs``, as they are logged."""
        if not isinstance(items, list | tuple):
            raise RungError(f"The inputs are a list, even of one, and not {json_name(items)}.")
        return self._each(items)

    def checked(self, items: Any) -> list[Any]:
        """``parsed``, if they are within the limits."""
        if isinstance(items, list) and len(items) > (most := self.limits.max_inputs):
            raise over_limit(f"The request has {len(items):,} inputs", most, "inputs", "max_inputs")
        self._check_sizes(inputs := self.parsed(items))
        return inputs

    @abstractmethod
    def _each(self, items: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def _check_sizes(self, inputs: Sequence[Any]) -> None: ...

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of one input."""

    @abstractmethod
    def blank(self) -> Any:
        """Some input, to warm a model up with."""

    def source(self, inputs: Sequence[Any]) -> list[Any]:
        """Checked inputs as ``Task.examples`` takes them."""
        return list(inputs)

    def _check_characters(self, count: int) -> None:
        if count > (most := self.limits.max_characters):
            what = f"The texts have {count:,} characters"
            raise over_limit(what, most, "characters", "max_characters")


class Rows(Kind):
    """As in a file of JSON Lines, a key that only some rows lack is a gap."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.intake.columns)

    @cached_property
    def _wanted(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def _of_text(self) -> list[str]:
        return [one.name for one in self.intake.columns if one.kind in ("text", "labels")]

    def _each(self, items: Sequence[Any]) -> list[Any]:
        rows, lacking = [], Counter[str]()
        for place, item in enumerate(items):
            if not isinstance(item, dict):
                raise RungError(
                    f"Input {place} is {json_name(item)}. A row is an object with the keys "
                    f"{listing(self.names, most=10)}."
                )
            row = dict(item)
            if not self._wanted <= row.keys():
                lacking.update(self._completed(row))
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

    def _completed(self, row: dict[str, Any]) -> list[str]:
        """Fill in each name, from a key that differs only in case, or as a gap. Gives the gaps."""
        spare: dict[str, list[str]] = {}
        for key in row.keys() - self._wanted:
            spare.setdefault(level_key(key), []).append(key)
        gaps = []
        for name in (name for name in self.names if name not in row):
            alike = spare.pop(level_key(name), ())
            row[name] = row.pop(alike[0]) if len(alike) == 1 else None
            gaps += [name] * (len(alike) != 1)
        return gaps

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        names = self._of_text
        self._check_characters(sum(len(str(row[name])) for row in inputs for name in names))

    def source(self, inputs: Sequence[Any]) -> list[Any]:
        return [{name: row.get(name) for name in self.names} for row in inputs]

    def schema(self) -> dict[str, Any]:
        columns = {}
        for column in self.intake.columns:
            types = ["number", "string"] if column.kind in ("number", "date") else ["string"]
            types += {"category": ["number", "boolean"], "labels": ["array"]}.get(column.kind, [])
            columns[column.name] = {"type": [*types, "null"], "description": column.kind}
            if levels := [one for one in self.intake.levels.get(column.name, ()) if one]:
                columns[column.name]["examples"] = levels[:_LEVELS_SHOWN]
        return {"title": "row", "type": "object", "properties": columns, "required": self.names}

    def blank(self) -> Any:
        return dict.fromkeys(self.names)


def _cell(cell: Any, name: str, place: int) -> Any:
    if isinstance(cell, np.generic):
        return None if cell != cell else cell.item()
    if isinstance(cell, list) and all(type(one) in _CELLS for one in cell):
        return cell
    raise RungError(
        f"Column {name!r} of input {place} is {json_name(cell)}. A cell is a number, a string, "
        "true, false, null, or a list of labels."
    )


class Texts(Kind):
    """Where the training table had columns of text, an object of those will do as well."""

    def _each(self, items: Sequence[Any]) -> list[Any]:
        return [self._text(item, place) for place, item in enumerate(items)]

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        self._check_characters(sum(map(len, inputs)))

    def _text(self, item: Any, place: int) -> str:
        if isinstance(item, str):
            return item
        names = [column.name for column in self.intake.columns]
        if names and isinstance(item, dict):
            cells = [item.get(name, 0) for name in names]
            if all(cell is None or isinstance(cell, str) for cell in cells):
                return "\n".join((cell or "").strip() for cell in cells)
        other = f", or an object with strings for {listing(names)}" * bool(names)
        raise RungError(f"Input {place} is {json_name(item)}. A text is a string{other}.")

    def schema(self) -> dict[str, Any]:
        if not (names := [column.name for column in self.intake.columns]):
            return {"title": "text", "type": "string"}
        columns = {name: {"type": ["string", "null"]} for name in names}
        row = {"type": "object", "properties": columns, "required": names}
        return {"title": "text", "anyOf": [{"type": "string"}, row]}

    def blank(self) -> Any:
        return "a"


class Tensors(Kind):
    def _each(self, items: Sequence[Any]) -> list[Any]:
        shape, whole = self.intake.shape, self.intake.whole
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
        return [np.array(one, np.int64 if self.intake.whole else np.float32) for one in inputs]

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": "integer" if self.intake.whole else "number"}
        for size in reversed(self.intake.shape):
            schema = {"type": "array", "items": schema, "minItems": size, "maxItems": size}
        return schema | {"title": "tensor"}

    def blank(self) -> Any:
        return np.zeros(self.intake.shape, int).tolist()


class Files(Kind):
    """Sizes come from the files' headers. One without a header is left for its decoder to name."""

    folder: ClassVar[str]
    media_type: ClassVar[str]

    def _each(self, items: Sequence[Any]) -> list[Any]:
        return [self._content(item, place) for place, item in enumerate(items)]

    def _content(self, item: Any, place: int) -> bytes:
        if isinstance(item, bytes):
            return item
        if isinstance(item, str):
            text = item[head.end() :] if (head := _DATA_URL.match(item)) else item
            with suppress(ValueError):
                return base64.b64decode("".join(text.split()), validate=True)
        raise RungError(
            f"Input {place} is not a file in base64. Send the {self.intake.kind} itself, that way "
            "or as a multipart upload: the server opens no path and no URL."
        )

    @abstractmethod
    def suffix(self, content: bytes) -> str: ...

    def schema(self) -> dict[str, Any]:
        encoded = {"contentEncoding": "base64", "contentMediaType": self.media_type}
        return {"title": self.intake.kind, "type": "string", **encoded}


class Images(Files):
    folder, media_type = "images", "image/*"

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        pixels, most = 0, self.limits.max_pixels
        for content in inputs:
            try:
                with header(content, "An image", most) as image:
                    pixels += image.width * image.height
            except RungError as error:  # Pillow refuses the largest before it tells their size.
                pixels += (most + 1) * (str(error) == str(too_large("An image", most)))
            if pixels > most:
                raise over_limit("The images are too large", most, "pixels", "max_pixels")

    def suffix(self, content: bytes) -> str:
        with header(content, "An image", self.limits.max_pixels) as image:
            name = (image.format or "png").lower()
        return {"jpeg": ".jpg", "mpo": ".jpg", "jpeg2000": ".jp2"}.get(name, f".{name}")

    def blank(self) -> Any:
        from PIL import Image

        Image.new("L", (_BLANK_SIDE, _BLANK_SIDE), "grey").save(file := BytesIO(), "PNG")
        return file.getvalue()


class Sounds(Files):
    folder, media_type = "clips", "audio/*"

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        seconds, most = 0.0, self.limits.max_seconds
        for content in inputs:
            with suppress(RungError):
                seconds += duration(content, "A clip")
        if seconds > most:
            raise over_limit(f"The sound lasts {seconds:,.1f} s", most, "s", "max_seconds")

    def suffix(self, content: bytes) -> str:
        return suffix_of(content)

    def blank(self) -> Any:
        import soundfile

        samples = np.random.default_rng(0).uniform(-0.1, 0.1, _BLANK_RATE // 2)
        soundfile.write(file := BytesIO(), samples, _BLANK_RATE, format="WAV")
        return file.getvalue()


_KINDS: dict[str, Callable[[Intake, Serving], Kind]] = {
    "row": Rows,
    "text": Texts,
    "tensor": Tensors,
    "image": Images,
    "sound": Sounds,
}


def kind_of(intake: Intake, limits: Serving | None = None) -> Kind:
    return _KINDS[intake.kind](intake, limits or Serving())
