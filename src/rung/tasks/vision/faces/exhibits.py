"""What the report shows of faces: the pairs that the model is most wrong about."""

import numpy as np

from rung.core.exhibits import Album, TaskFigures
from rung.data.images.saving import as_jpeg
from rung.metrics import pairs
from rung.settings import Reading
from rung.task import Examples
from rung.tasks.vision import drawing, showing

_PAIRS_SHOWN, _PAIR_SIDE = 6, 128


def worst_pairs(
    examples: Examples,
    rows: np.ndarray,
    predictions: np.ndarray,
    threshold: float,
    reading: Reading,
) -> TaskFigures:
    """Galleries of the least alike pairs of one person, and of the most alike strangers."""
    assert examples.truth is not None
    names = examples.truth[rows]
    scored = pairs.collect(names, predictions)

    def album(title: str, same: bool) -> Album:
        order = np.flatnonzero(scored.same == same)
        order = order[np.argsort(scored.similarity[order] * (1 if same else -1), kind="stable")]
        ranked = zip(
            scored.first[order], scored.second[order], scored.similarity[order], strict=True
        )
        worst: dict[frozenset[str], tuple[str, str]] = {}
        for a, b, similarity in ranked:
            if (key := frozenset(names[[a, b]])) not in worst and len(worst) < _PAIRS_SHOWN:
                left, right = (
                    showing.picture(examples, rows[n], _PAIR_SIDE, reading)[0] for n in (a, b)
                )
                caption = f"{' and '.join(dict.fromkeys(names[[a, b]]))}: {similarity:.2f}"
                worst[key] = caption, as_jpeg(drawing.side_by_side(left, right))
        return Album(title, tuple(worst.values()), f"The threshold is {threshold:.2f}.")

    albums = (
        album("The least alike dev pairs of one person", True),
        album("The most alike dev strangers", False),
    )
    return TaskFigures(tuple(gallery for gallery in albums if gallery.pictures))
