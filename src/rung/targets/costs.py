"""The setting ``cost``: from what each kind of mistake costs to a matrix for each head."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rung.core.errors import RungError, listing
from rung.core.records import Costs, Head
from rung.data.reading import level_key

ANY = "*"
_OF_TWO_CLASSES = {"fn": (1, 0), "fp": (0, 1)}


def cost_matrices(given: Mapping[str, float], heads: Sequence[Head]) -> tuple[Costs, ...]:
    """Each head's costs, which are empty for a number. A mistake that is not named costs 1.

    A key is ``fn``, ``fp`` or ``TRUE:PREDICTED``, where ``*`` is any class. The one that names
    more classes wins.
    """
    if not given:
        return ()
    if not any(head.classes for head in heads):
        raise RungError("--cost is for classes, and the target is a number.")
    matrices = [1 - np.eye(len(head.classes)) for head in heads]
    for key in sorted(given, key=lambda key: -key.count(ANY)):
        cells = [[*_cells(key, head)] for head in heads]
        if not any(cells):
            raise RungError(_unknown_key(key, heads))
        for matrix, named in zip(matrices, cells, strict=True):
            for true, predicted in named:
                if true != predicted:
                    matrix[true, predicted] = given[key]
                elif given[key] and len(named) == 1:
                    raise RungError(
                        f"--cost {key} names a right answer, which costs nothing. Take its cost "
                        "off those of the mistakes on that class."
                    )
    for head, matrix in zip(heads, matrices, strict=True):
        if head.classes and not matrix.any():
            raise RungError(f"By --cost, no mistake on {head.name!r} costs anything.")
    return tuple(tuple(map(tuple, matrix.tolist())) for matrix in matrices)


def _cells(key: str, head: Head) -> Iterator[tuple[int, int]]:
    """The true and predicted classes that ``key`` names. A class's name may hold a colon."""
    if head.kind == "binary" and (cell := _OF_TWO_CLASSES.get(key.strip().lower())):
        yield cell
    keys = [level_key(label) for label in head.classes]

    def places(name: str) -> list[int]:
        return [
            i for i, known in enumerate(keys) if name.strip() == ANY or level_key(name) == known
        ]

    for at in (at for at, character in enumerate(key) if character == ":"):
        yield from ((true, other) for true in places(key[:at]) for other in places(key[at + 1 :]))


def _unknown_key(key: str, heads: Sequence[Head]) -> str:
    head = next(head for head in heads if head.classes)
    forms = "fn, fp or TRUE:PREDICTED" if head.kind == "binary" else "TRUE:PREDICTED"
    return (
        f"--cost cannot place {key!r}. For {head.name!r} it takes {forms}, as in "
        f"'{head.classes[1]}:{head.classes[0]}=5'. The classes are "
        f"{listing(head.classes, most=20)}. {ANY} is any of them."
    )
