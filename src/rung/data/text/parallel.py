"""Two files whose lines answer each other, such as ``train.de`` and ``train.en``."""

import re
from pathlib import Path

from rung.data.text.files import read_lines
from rung.errors import RungError
from rung.settings import Reading

_PIECES = re.compile(r"([\W_])")


def read_aligned(source: Path, target: Path, reading: Reading) -> tuple[list[str], list[str]]:
    """Empty lines at the end of the longer file do not count."""
    sides = [[line.strip() for line in read_lines(path, reading)] for path in (source, target)]
    shortest = min(map(len, sides))
    for lines in sides:
        while len(lines) > shortest and not lines[-1]:
            lines.pop()
    if len(sides[0]) != len(sides[1]):
        raise RungError(
            f"{source} has {len(sides[0]):,} lines, and {target} has {len(sides[1]):,}. "
            "Each line of one must answer the same line of the other."
        )
    return sides[0], sides[1]


def counterpart(path: Path, source: str, target: str) -> Path:
    """The file that is to ``path`` as the name ``target`` is to the name ``source``."""
    ours, theirs, pieces = (_PIECES.split(name) for name in (source, target, path.name))
    if len(ours) == len(theirs):
        swaps = {a: b for a, b in zip(ours, theirs, strict=True) if a != b}
        found = path.with_name("".join(swaps.get(piece, piece) for piece in pieces))
        if found != path and found.is_file():
            return found
    raise RungError(
        f"Cannot find the outputs for {path}. Put them beside it, in a file whose name differs "
        f"from it as {target} differs from {source}."
    )
