"""Beam search over a batch of sources. A beam of width 1 is greedy search."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rung.nets.text.embedding import END, PAD, START, UNKNOWN
from rung.settings.text import Decoding

Step = Callable[[Tensor, list[Tensor], list[Tensor]], tuple[Tensor, list[Tensor]]]
"""As ``Translator.step``."""


@dataclass(frozen=True)
class Output:
    """``tokens`` lacks the ending token. The probability and the length count it."""

    tokens: list[int]
    log_probability: float

    def rank(self, decoding: Decoding) -> float:
        return normalised(self.log_probability, len(self.tokens) + 1, decoding)


def normalised(log_probability: float, length: int, decoding: Decoding) -> float:
    return float(log_probability / length**decoding.length_penalty)


@torch.no_grad()
def search(
    step: Step, fixed: list[Tensor], changing: list[Tensor], limits: Tensor, decoding: Decoding
) -> list[Output]:
    """For each source, the best output of at most ``limits`` tokens before its end.

    An output that has ended keeps its place in the beam while it is among the likeliest. A source
    is done once its whole beam has ended, so its result owes nothing to the others.
    """
    width, count, device = decoding.beam_width, len(limits), limits.device
    best = [Output([], -math.inf) for _ in range(count)]
    sources = torch.arange(count, device=device)
    totals = torch.zeros(count, 1, device=device)
    written = torch.full((count, 1, 1), START, device=device)
    while len(sources):
        count, kept, length = written.shape
        following, changing = step(written[:, :, -1].flatten(), fixed, changing)
        following = following.float().view(count, kept, -1)
        following[:, :, [PAD, UNKNOWN, START]] = -math.inf
        following[limits < length, :, END + 1 :] = -math.inf
        ended = _has_ended(written, totals)
        following[ended] = -math.inf
        following[:, :, PAD] = following[:, :, PAD].masked_fill(ended, 0.0)

        options = (totals[:, :, None] + following).flatten(1)
        totals, chosen = options.topk(min(width, options.shape[1]), dim=1)
        parents, tokens = chosen // following.shape[2], chosen % following.shape[2]
        rows = torch.arange(count, device=device)[:, None]
        written = torch.cat([written[rows, parents], tokens[:, :, None]], dim=2)
        for row, place in ((tokens == END) & totals.isfinite()).nonzero().tolist():
            output = Output(written[row, place, 1:-1].tolist(), float(totals[row, place]))
            if output.rank(decoding) > best[source := int(sources[row])].rank(decoding):
                best[source] = output

        going = ~_has_ended(written, totals).all(1)
        origins = (rows * kept + parents)[going].flatten()
        changing = [part.index_select(0, origins) for part in changing]
        if len(origins) != count * kept or not going.all():
            fixed = [part.index_select(0, origins) for part in fixed]
        sources, limits, totals, written = (x[going] for x in (sources, limits, totals, written))
    return best


def _has_ended(written: Tensor, totals: Tensor) -> Tensor:
    last = written[:, :, -1]
    return (last == END) | (last == PAD) | ~totals.isfinite()
