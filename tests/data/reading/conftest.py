import pytest

from rung.data.reading import read_table
from rung.settings import Reading


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a file. ``like`` is the training file's table."""

    def read(content, name="table.csv", *, like=None, settings=None, **choices):
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            content = path
        if like:
            choices |= {"stored": [c.type for c in like.columns.values()], "header": like.header}
        return read_table(content, Reading(**settings or {}), **choices)

    return read


@pytest.fixture
def plain():
    """A table as lists by name, with None for a gap."""

    def cells(column):
        if column.type.kind in ("number", "date"):
            return [None if value != value else value for value in column.values.tolist()]
        return [None if code < 0 else column.levels[code] for code in column.values]

    return lambda table: {name: cells(column) for name, column in table.columns.items()}


@pytest.fixture
def notes():
    return lambda table: " ".join(note.message for note in table.notes)
