"""CTC, connectionist temporal classification (Graves et al., 2006): its loss and its decoding.

A path gives a token or the blank at each frame. Its text is the path with repeats merged and then
blanks removed, and a text's probability is the sum over all of its paths.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BLANK = 0
NEGLIGIBLE = math.log(1e-4)
_IMPOSSIBLE = -1e30

Text = tuple[int, ...]


def frames_needed(tokens: Sequence[int] | np.ndarray) -> int:
    """The fewest frames that can spell ``tokens``.

    One for each token, and one for the blank between two that are equal.
    """
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


def ctc_loss(logs: Tensor, frames: Tensor, tokens: Tensor, counts: Tensor) -> Tensor:
    """The CTC loss [n]: minus each text's log probability, or 0 where its clip is too short.

    ``logs`` is [n, frames, vocabulary] and ``tokens`` [n, k], both padded. PyTorch's own reads the
    lengths on the host and adds in no fixed order, so a CUDA graph needs this one.
    """
    states = F.pad(F.pad(tokens[..., None], (1, 0)).flatten(1), (0, 1))  # a blank around each token
    with torch.no_grad(), torch.autocast(logs.device.type, enabled=False):
        totals, shares = _forward_backward(logs, frames, states, 2 * counts + 1)
        uses = shares @ (states[..., None] == torch.arange(logs.shape[2], device=logs.device)).to(
            logs.dtype
        )
    expected = (uses * logs).sum((1, 2))  # It has the gradient of the log probability.
    return -(totals + (expected - expected.detach())).where(totals > _IMPOSSIBLE / 2, 0)


def _forward_backward(
    logs: Tensor, frames: Tensor, states: Tensor, sizes: Tensor
) -> tuple[Tensor, Tensor]:
    """Each text's log probability, and each state's posterior at each frame [n, frames, states].

    The backward pass is a forward pass on the reversed clip and text, so both run as one batch.
    """
    (count, length, _), width = logs.shape, states.shape[1]
    times, places = (torch.arange(n, device=logs.device) for n in (length, width))
    earlier, before = frames[:, None] - 1 - times, sizes[:, None] - 1 - places
    inside = (earlier >= 0)[..., None] & (before >= 0)[:, None]
    earlier, before = earlier.clamp(min=0), before.clamp(min=0)

    def reverse(table: Tensor) -> Tensor:
        return table.take_along_dim(earlier[..., None], 1).take_along_dim(before[:, None], 2)

    state_logs = logs.take_along_dim(states[:, None], 2)
    emitted = torch.cat([state_logs, reverse(state_logs)])
    both = torch.cat([states, states.gather(1, before)])
    # A path may skip the blank between two tokens that differ.
    skips = torch.where(both != F.pad(both, (2, 0))[:, :-2], 0.0, _IMPOSSIBLE)
    sums = emitted.new_full((length, 2 * count, 2 + width), _IMPOSSIBLE)
    sums[0, :, 2:4] = emitted[:, 0, :2]
    for last, now, emitted_now in zip(sums, sums[1:, :, 2:], emitted.unbind(1)[1:], strict=False):
        near = torch.logaddexp(last[:, 2:], last[:, 1:-1])
        torch.add(torch.logaddexp(near, last[:, :-2] + skips), emitted_now, out=now)
    forward, backward = sums[:, :, 2:].transpose(0, 1).chunk(2)
    through = (forward + reverse(backward) - state_logs).where(inside, _IMPOSSIBLE)
    return through[:, 0].logsumexp(1), through.softmax(2) * inside


def decode(logs: np.ndarray, width: int) -> Text:
    """The likeliest text by a beam of ``width``. A beam of 1 is greedy decoding."""
    return prefix_beam(logs, width) if width > 1 else greedy(logs)


def greedy(logs: np.ndarray) -> Text:
    """Greedy decoding: the text of the likeliest path. ``logs`` is [frames, tokens]."""
    path = logs.argmax(axis=1)
    return tuple(path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)].tolist())


def prefix_beam(logs: np.ndarray, width: int, floor: float = NEGLIGIBLE) -> Text:
    """Prefix beam search over the ``width`` likeliest beginnings (Hannun et al., 2014).

    Each has two probabilities: that its paths end in a blank, and in its last token. A token whose
    log probability at a frame is under ``floor`` begins nothing there. Beginnings are numbered, so
    that a step costs the same however long they are.
    """
    parents, tokens, numbers = [0], [BLANK], dict[tuple[int, int], int]()
    beam = {0: [1.0, 0.0]}
    for frame_logs, chances in zip(logs, np.exp(logs, dtype=float), strict=True):
        likely = np.flatnonzero(frame_logs[1:] >= floor) + 1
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
    best, backwards = next(iter(beam)), []
    while best:
        backwards.append(tokens[best])
        best = parents[best]
    return tuple(reversed(backwards))
