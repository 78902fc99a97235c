"""The memory that this process may use, and how much of a table that has room for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from rung.settings.large import Large, size_in_bytes

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

RESERVE = 750_000_000  # bytes for the libraries, and for work on one block of rows
ROW_BYTES = 250  # for a row's label, its place in the split, and work on one column
CELL_BYTES = 16  # for a typed cell and its features, where both are in memory
ANSWER_BYTES = 100  # for one probability of a scored row, and its copies in the diagnosis
_FEW_OUTPUTS = 20
MIN_ROWS, MIN_HELD_OUT = 1_000_000, 250_000  # Fewer are never sampled unasked.
_PART_CELLS, _MIN_PART = 8_000_000, 100


def _group_limits() -> Iterator[int]:
    """Of this process's control group and of each above it, in either version of cgroups."""
    try:
        lines = OWN_GROUPS.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, place = line.split(":", 2)
        if not controllers:
            root, names = GROUPS, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, names = GROUPS / "memory", ["memory.limit_in_bytes"]
        else:
            continue
        cgroup = PurePosixPath(place.lstrip("/"))
        # A container sees its own group at the root, whatever its path is said to be.
        for path in (root / group / name for group in (cgroup, *cgroup.parents) for name in names):
            with suppress(OSError, ValueError):
                yield int(path.read_text())


def _process_limits() -> list[int]:
    """That of ``ulimit -d``."""
    try:
        import resource
    except ImportError:
        return []
    limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    return [limit] if limit > 0 else []


def memory_limit() -> int:
    """Bytes that the machine has, or the least limit on this process."""
    import psutil

    return min(psutil.virtual_memory().total, *_group_limits(), *_process_limits(), 2**63)


def available_memory() -> int:
    """Bytes that the machine has to spare now, or a limit on this process if that is less."""
    import psutil

    return min(psutil.virtual_memory().available, memory_limit())


def memory_for_answers(settings: Large, rows: int, width: int) -> int:
    """The bytes that it takes to score rows of so many outputs, or 0 if there is room for them.

    The limit on rows already allows for a few outputs.
    """
    answers = rows * (width - _FEW_OUTPUTS) * ANSWER_BYTES
    limit = size_in_bytes(settings.memory or "") or memory_limit()
    return RESERVE + answers if answers > max(limit - RESERVE, limit // 8) else 0


@dataclass(frozen=True)
class Capacity:
    """How large a table this process can hold.

    ``rows`` is the most rows of one table. It follows from a limit and never from what is free at
    the moment, so that two runs on one machine take the same sample. ``memory`` decides only where
    the rows are kept, which changes no result.
    """

    memory: int
    rows: int

    @classmethod
    def of(cls, settings: Large) -> Self:
        stated = size_in_bytes(settings.memory or "")
        rows = ((stated or memory_limit()) - RESERVE) // ROW_BYTES
        rows = settings.max_rows or max(rows - rows % 100_000, MIN_ROWS)
        return cls(stated or available_memory(), rows)

    def held_out(self) -> Self:
        """The capacity for a dev or test file, whose rows cost more than training rows."""
        return replace(self, rows=min(self.rows, max(self.rows // 4, MIN_HELD_OUT)))

    @property
    def room(self) -> int:
        return max(self.memory - RESERVE, self.memory // 8)

    def holds(self, rows: int, columns: int) -> bool:
        """Whether such a table, with its features, leaves half of the room free."""
        return 2 * rows * (columns * CELL_BYTES + ROW_BYTES) <= self.room

    def part_rows(self, columns: int) -> int:
        """The rows to predict at a time."""
        cells = min(self.room // (8 * CELL_BYTES), _PART_CELLS)
        return max(cells // (columns + ROW_BYTES // CELL_BYTES), _MIN_PART)
