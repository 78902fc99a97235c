"""What every source comes down to: named columns that can be read, and read again, in chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rung.data.reading.cells import Cells, level_key, spell
from rung.errors import RungError
from rung.settings import Reading

Chunk = dict[int, Cells]  # Some rows of the columns at these positions.
CHUNK_CELLS = 1_000_000
UNNAMED = "Unnamed: "


@dataclass(frozen=True)
class Known:
    """The columns of the training file, and those of them that a later file may lack."""

    names: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def numbered(self) -> bool:
        return all(name.isdecimal() and int(name) < len(self.names) for name in self.names)

    def matches(self, row: Sequence[object]) -> int:
        return len(set(map(level_key, row)) & set(map(level_key, self.names)))


@dataclass(eq=False)
class Sheet:
    """``remarks`` says what was skipped or assumed, by cause.

    In a ``laid_out`` sheet a person may have put other things than data among the rows.
    """

    source: str
    names: list[str]
    laid_out: bool = False
    separator: str | None = None
    remarks: dict[str, str] = field(default_factory=dict)

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        """The rows in order. A laid-out sheet gives every column, wanted or not."""
        raise NotImplementedError

    @property
    def chunk_rows(self) -> int:
        return max(1000, CHUNK_CELLS // max(1, len(self.names)))


def name_columns(header: Sequence[object]) -> list[str]:
    """Distinct names. Empty and repeated ones become what pandas would call them."""
    given = [spell(cell) or f"{UNNAMED}{position}" for position, cell in enumerate(header)]
    reserved = set(given)
    names: dict[str, None] = {}
    for name in given:
        free, copies = name, 0
        while free in names or (copies and free in reserved):
            copies += 1
            free = f"{name}.{copies}"
        names[free] = None
    return list(names)


def number_columns(width: int, known: Known | None) -> list[str]:
    """Numbers for names. A table as wide as the training file less its targets lacks those."""
    if known and known.numbered:
        required = [name for name in known.names if name not in known.optional]
        if width == len(required):
            return sorted(required, key=int)
    return [str(position) for position in range(width)]


def check_width(width: int, source: str, reading: Reading) -> None:
    if width > reading.max_columns:
        raise RungError(
            f"{source} has {width:,} columns, and the limit is {reading.max_columns:,}. "
            f"Raise it with --set max_columns={width}."
        )
