"""A parallel corpus: two files of aligned lines, such as ``train.de`` and ``train.en``."""

import re
from pathlib import Path

from rung.core.errors import RungError
from rung.data.text.files import read_lines
from rung.settings import Reading

_PIECES = re.compile(r"([\W_])")


def read_aligned(source: Path, target: Path, reading: Reading) -> tuple[list[str], list[str]]:
    """Read the lines of a parallel corpus.

    Empty lines at the end do not count, unless they answer a line with text.
    """
    sides = [[line.strip() for line in read_lines(path, reading)] for path in (source, target)]
    ends = [max((n for n, line in enumerate(lines, 1) if line), default=0) for lines in sides]
    sides = [lines[: max(ends)] for lines in sides]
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
        # Swapping at the same places from the end spares the pair's name in valid.de-en.de.
        placed = list(pieces)
        for place in range(-min(len(ours), len(pieces)), 0):
            if pieces[place] == ours[place]:
                placed[place] = theirs[place]
        for name in (placed, [swaps.get(piece, piece) for piece in pieces]):
            candidate = path.with_name("".join(name))
            if candidate != path and candidate.is_file():
                return candidate
    raise RungError(
        f"Cannot find the outputs for {path}. Put them beside it, in a file whose name differs "
        f"from it as {target} differs from {source}."
    )
