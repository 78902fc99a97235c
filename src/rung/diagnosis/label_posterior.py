"""Each label's chance of being wrong, by Bayes' rule on a model with two unknowns.

Every label that the model would not have given is ranked by how implausible it is. The chance that
it is the true one falls with that rank, at an unknown speed. An unknown share of the labels is
then changed at random. The chances are averaged over the posterior of both. Few examples cannot
tell wrong labels from hard ones, and then the prior keeps the chances low. Ranks make this
independent of how well the model is calibrated.
"""

import numpy as np

_SHARES = np.append(0, 0.003 - 0.07 * np.log(1 - np.linspace(0, 0.99, 20)))
"""No wrong labels, or the quantiles of an exponential prior with a mean of about 7%."""
_PRIOR = np.append(0.5, np.full(20, 0.5 / 20))
_SPEEDS = np.geomspace(0.7, 100, 18)
_HARD = 0.004
"""About twice the share of examples that surprise even a very good model, at any rank."""
_MAX_CELLS, _MIN_EXAMPLES = 50_000, 200


def wrong_label_chances(
    labels: np.ndarray, logs: np.ndarray, clustering: float, seed: int
) -> np.ndarray:
    """The posterior probability that each label is wrong.

    ``logs`` [examples, classes] are log probabilities. So many as ``clustering`` of the labels
    count as one. A label that is the prediction has no chance.
    """
    count, classes = logs.shape
    margins = logs.max(axis=1, keepdims=True) - logs
    chances = np.zeros(count)
    if not len(surprising := np.flatnonzero(margins[np.arange(count), labels] > 0)):
        return chances
    most = max(_MAX_CELLS // classes, _MIN_EXAMPLES)
    rows = np.random.default_rng(seed).permutation(count)[:most]
    known = np.sort(margins[rows][margins[rows] > 0])

    ranks = _ranks(margins[rows], known)
    fits = np.array([np.log(np.add(*_joint(labels[rows], ranks, s))).sum(0) for s in _SPEEDS])
    posterior = np.exp((fits - fits.max()) / clustering) * _PRIOR
    posterior /= posterior.sum()

    ranks = _ranks(margins[surprising], known)
    for speed, weights in zip(_SPEEDS, posterior, strict=True):
        if weights.sum() > 1e-3:
            right, wrong = _joint(labels[surprising], ranks, speed)
            chances[surprising] += wrong / (right + wrong) @ weights
    return chances


def _ranks(margins: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The share of the ``known`` margins that are larger, and one for the prediction itself."""
    smaller = (np.searchsorted(known, margins) + np.searchsorted(known, margins, "right")) / 2
    return np.where(margins > 0, 1 - (smaller + 0.5) / (len(known) + 1), 1.0)


def _joint(labels: np.ndarray, ranks: np.ndarray, speed: float) -> tuple[np.ndarray, np.ndarray]:
    """[examples, shares]: the joint chance of each label and its being right, or wrong."""
    others = ranks.shape[1] - 1
    odds = np.exp(-speed * np.sqrt(-np.log(ranks))) + _HARD * ranks / others
    true = (odds[np.arange(len(labels)), labels] / odds.sum(axis=1))[:, None]
    return true * (1 - _SHARES), (1 - true) * _SHARES / others
