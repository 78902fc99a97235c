"""From each frame's log probabilities to the likeliest text (Graves et al., 2006).

A path gives a token or the blank at each frame. Its text is the path with repeats merged and then
blanks removed, and a text's probability is the sum over all of its paths.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

BLANK = 0
NEGLIGIBLE = math.log(1e-4)

Text = tuple[int, ...]


def frames_needed(tokens: Sequence[int] | np.ndarray) -> int:
    """One for each token, and one for the blank between two that are equal."""
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


def greedy(logs: np.ndarray) -> Text:
    """The text of the likeliest path. ``logs`` is [frames, tokens]."""
    path = logs.argmax(axis=1)
    return tuple(path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)].tolist())


def prefix_beam(logs: np.ndarray, width: int, floor: float = NEGLIGIBLE) -> Text:
    """Keeps the ``width`` likeliest beginnings of a text (Hannun et al., 2014).

    Each has two probabilities: that its paths end in a blank, and in its last token. A token whose
    log probability at a frame is under ``floor`` begins nothing there. Beginnings are numbered, so
    that a step costs the same however long they are.
    """
    parents, tokens, numbers = [0], [BLANK], dict[tuple[int, int], int]()
    beam = {0: [1.0, 0.0]}
    for own, chances in zip(logs, np.exp(logs, dtype=float), strict=True):
        likely = np.flatnonzero(own[1:] >= floor) + 1
        after: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for text, (blank, ended) in beam.items():
            after[text][0] += (blank + ended) * chances[BLANK]
            after[text][1] += ended * chances[tokens[text]]
            for token in likely.tolist():
                if (longer := numbers.setdefault((text, token), len(tokens))) == len(tokens):
                    parents.append(text)
                    tokens.append(token)
                after[longer][1] += (blank + ended * (token != tokens[text])) * chances[token]
        kept = heapq.nlargest(width, after.items(), key=lambda item: sum(item[1]))
        most = sum(kept[0][1]) or 1.0  # Dividing by it keeps long products from underflow.
        beam = {text: [blank / most, ended / most] for text, (blank, ended) in kept}
    best, found = next(iter(beam)), []
    while best:
        found.append(tokens[best])
        best = parents[best]
    return tuple(reversed(found))
