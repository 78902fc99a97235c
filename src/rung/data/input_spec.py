"""What one input of a model is, for a caller who hands over values and no files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from rung.data.table import ColumnType


@dataclass(frozen=True)
class InputSpec:
    """A model's input signature.

    A row has ``columns``, and so has a text that came from a table. ``levels`` are the known values
    of a row's categories. A tensor has a ``shape``, and may hold ``whole`` numbers. ``joint``
    rows are read together, as a series' history is, and their outputs are not one for each.
    """

    kind: Literal["row", "text", "image", "sound", "tensor"]
    columns: tuple[ColumnType, ...] = ()
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    shape: tuple[int, ...] = ()
    whole: bool = False
    joint: bool = False
    files: Mapping[str, Literal["image", "sound"]] = field(default_factory=dict)
    """The columns of a row that hold an ``image`` or a ``sound``."""

    @classmethod
    def of_texts(cls, names: tuple[str, ...]) -> "InputSpec":
        return cls("text", tuple(ColumnType(name, "text") for name in names))
