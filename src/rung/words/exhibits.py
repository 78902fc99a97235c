"""What the report shows of word vectors."""

import numpy as np

from rung.core.exhibits import Exhibit, Listing, Map
from rung.words.vectors import Vectors

_LISTED, _NEIGHBOURS, _ON_THE_MAP, _COMMON = 12, 7, 6, 5_000


def exhibits_of(vectors: Vectors) -> tuple[Exhibit, ...]:
    """The report's table of nearest neighbours, and its map of those words.

    The words run from common to middling, each with its neighbours among the commoner words.
    """
    common = Vectors(vectors.words[: 4 * _COMMON], vectors.matrix[: 4 * _COMMON])
    last = min(len(common), _COMMON) - 1
    places = np.unique(np.geomspace(max(last // 50, 1), last, _LISTED).astype(int))
    groups = {
        common.words[place]: [
            neighbour.word for neighbour in common.similar(common.words[place], count=_NEIGHBOURS)
        ]
        for place in places
    }
    rows = tuple((word, ", ".join(near)) for word, near in groups.items())
    hint = "Ask for others with rung vectors similar."
    listing = Listing("Nearest words", ("Word", "Neighbours"), rows, 2, hint, private=True)
    words = list(
        dict.fromkeys(w for word, near in groups.items() for w in (word, *near[: _ON_THE_MAP - 2]))
    )
    if len(words) < 4:
        return (listing,)
    plane = _project_to_plane(common.units[[common.places[word] for word in words]])
    points = tuple(
        (x, y, word) for (x, y), word in zip(plane.round(3).tolist(), words, strict=True)
    )
    hint = "The words above, placed so that their distances are kept as well as two axes allow."
    return listing, Map("A map of some words", points, hint)


def _project_to_plane(units: np.ndarray) -> np.ndarray:
    """Project to two dimensions by stress majorisation (MDS), from the principal plane.

    Near pairs weigh most.
    """
    centred = units.astype(np.float64) - units.mean(0)
    wanted = np.maximum(np.linalg.norm(centred[:, None] - centred, axis=2), 1e-3) ** 2
    weights = (1 - np.eye(len(units))) / wanted**2
    values, directions = np.linalg.eigh(centred @ centred.T)
    plane = directions[:, -2:] * np.sqrt(np.abs(values[-2:]))
    for _ in range(200):
        apart = plane[:, None] - plane
        pulled = (
            plane + apart * (wanted / np.maximum(np.linalg.norm(apart, axis=2), 1e-9))[..., None]
        )
        plane = (plane + (weights[..., None] * pulled).sum(1) / weights.sum(1, keepdims=True)) / 2
    return plane
