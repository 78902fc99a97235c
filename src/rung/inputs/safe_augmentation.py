"""Which default augmentations would change the labels, as a mirror does those of arrows.

A kernel ridge classifier on cheap features is fitted to the examples as they are, and again to
augmented copies. Both are scored on the plain examples, leaving one out at a time. An augmentation
is unsafe if it spoils a class that the classifier otherwise knows well.
"""

from collections.abc import Callable, Mapping

import numpy as np

from rung.nets.bins import evenly_spaced

MAX_EXAMPLES = 800
_PENALTY, _MIN_MARGIN_LEFT = 0.1, 1 / 3
_MIN_RECALL, _MIN_FALL, _MIN_Z = 0.85, 0.3, 2.5


def sample_of(rows: np.ndarray, most: int = MAX_EXAMPLES) -> np.ndarray:
    """At most ``most`` of ``rows``, evenly spaced."""
    return rows[evenly_spaced(len(rows), most)]


def unsafe_augmentations(
    amounts: Mapping[str, float],
    features: Callable[[dict[str, float]], np.ndarray],
    classes: np.ndarray,
) -> set[str]:
    """The names of the augmentations among ``amounts`` that would change the labels.

    ``features`` gives [examples, width] under some augmentation, and ``classes`` [examples,
    targets] has NaN where a label is missing.
    """
    if len(classes) < 10 or not classes.shape[1]:
        return set()
    plain = features({}).astype(np.float64)
    centre, scale = plain.mean(axis=0), np.maximum(plain.std(axis=0), plain.std(axis=0).mean() / 2)
    if not scale.all():
        return set()
    plain = (plain - centre) / scale
    members = [column[:, None] == np.unique(column[~np.isnan(column)]) for column in classes.T]
    members = [one_hot for one_hot in members if one_hot.shape[1] > 1]
    if not members:
        return set()
    before, is_member = _margins(plain, plain, members), np.hstack(members)
    sizes = is_member.sum(axis=0)
    if not (known := (before > 0).sum(axis=0) >= _MIN_RECALL * sizes).any():
        return set()

    def spoils(name: str) -> bool:
        after = _margins((features({name: amounts[name]}) - centre) / scale, plain, members)
        # Of two classes that have been merged, chance leaves one a little ahead.
        lost = ((before > 0) & (after < _MIN_MARGIN_LEFT * before)).sum(axis=0)
        gained = ((before <= 0) & (after > 0)).sum(axis=0)
        clear = lost - gained >= np.maximum(_MIN_FALL * sizes, _MIN_Z * np.sqrt(lost + gained))
        return bool((known & clear).any())

    return set(filter(spoils, amounts))


def _margins(fitted: np.ndarray, scored: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    """[examples, all targets' classes]: how far each of ``scored`` has its own class ahead, by a
    fit to all the other rows of ``fitted``. It is zero for the other classes."""
    inverse = np.linalg.inv(_kernel(fitted, fitted) + _PENALTY * np.eye(len(fitted)))
    across = _kernel(scored, fitted)
    leverage = np.einsum("ij,ji->i", across, inverse) / inverse.diagonal()
    margins = []
    for member in members:
        weights = inverse @ member
        scores = across @ weights - leverage[:, None] * weights
        rival = np.where(member, -np.inf, scores).max(axis=1, keepdims=True)
        margins.append(member * (scores - rival))
    return np.hstack(margins)


def _kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distances = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
    return np.exp(-distances / (2 * a.shape[1]))
