"""Beam search over a batch of sources. A beam of width 1 is greedy search."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rung.nets.text.embedding import END, PAD, START
from rung.settings.text import Decoding

Step = Callable[[Tensor, list[Tensor], list[Tensor]], tuple[Tensor, list[Tensor]]]
"""As ``Translator.step``."""


@dataclass(frozen=True)
class Hypothesis:
    """The output that beam search chose for one source.

    ``tokens`` lacks the ending token. The probability and the length count it.
    """

    tokens: list[int]
    log_probability: float


def length_normalised_score(log_probability: float, length: int, decoding: Decoding) -> float:
    """The score by which hypotheses are ranked: log probability over the length penalty."""
    return float(log_probability / length**decoding.length_penalty)


@torch.no_grad()
def beam_search(
    step: Step,
    fixed: list[Tensor],
    changing: list[Tensor],
    limits: Tensor,
    decoding: Decoding,
    no_repeat_ngram: int = 0,
) -> list[Hypothesis]:
    """For each source, the best output of at most ``limits`` tokens before its end.

    An output that has ended keeps its place in the beam while it is among the likeliest. A source
    is done once its whole beam has ended, so its result owes nothing to the others. The beams stay
    on the device, and the host reads only which sources go on. No output has any run of
    ``no_repeat_ngram`` tokens twice.
    """
    width, count, device = decoding.beam_width, len(limits), limits.device
    best = _Best(count, int(limits.max()) + 1 if count else 0, device)
    sources = torch.arange(count, device=device)
    totals = torch.zeros(count, 1, device=device)
    written = torch.full((count, 1, 1), START, device=device)
    while len(sources):
        count, kept, length = written.shape
        following, changing = step(written[:, :, -1].flatten(), fixed, changing)
        following = following.float().view(count, kept, -1)
        ended = _has_ended(written, totals)
        if 0 < no_repeat_ngram < length:
            _forbid_repeats(following, written[:, :, 1:], no_repeat_ngram)
        following[:, :, END + 1 :].masked_fill_((limits < length)[:, None, None], -math.inf)
        following.masked_fill_(ended[..., None], -math.inf)
        following[:, :, :END] = -math.inf  # no padding, unknown or start token is written
        following[:, :, PAD].masked_fill_(ended, 0.0)

        options = (totals[:, :, None] + following).flatten(1)
        totals, chosen = options.topk(min(width, options.shape[1]), dim=1)
        parents, tokens = chosen // following.shape[2], chosen % following.shape[2]
        rows = torch.arange(count, device=device)[:, None]
        written = torch.cat([written[rows, parents], tokens[:, :, None]], dim=2)
        best.offer(sources, written, totals, decoding)

        (going,) = (~_has_ended(written, totals).all(1)).nonzero(as_tuple=True)
        origins = (rows * kept + parents)[going].flatten()
        changing = [part.index_select(0, origins) for part in changing]
        if len(origins) != count * kept or len(going) < count:
            fixed = [part.index_select(0, origins) for part in fixed]
        sources, limits, totals, written = (x[going] for x in (sources, limits, totals, written))
    return best.outputs()


def _forbid_repeats(following: Tensor, written: Tensor, size: int) -> None:
    """Rule out each token that would complete an n-gram which its output already has."""
    ngrams, latest = written.unfold(2, size, 1), written[:, :, written.shape[2] - size + 1 :]
    repeats = (ngrams[..., :-1] == latest[:, :, None]).all(3)
    following.scatter_(2, ngrams[..., -1].where(repeats, START), -math.inf)


class _Best:
    """For each source, the best of the outputs that have ended so far."""

    def __init__(self, count: int, longest: int, device: torch.device) -> None:
        self.ranks = torch.full((count,), -math.inf, device=device)
        self.totals = self.ranks.clone()
        self.tokens = torch.full((count, longest), END, device=device)

    def offer(self, sources: Tensor, written: Tensor, totals: Tensor, decoding: Decoding) -> None:
        """Keep any output that has just ended and beats its source's best.

        The beams ``written`` [sources, width, tokens] begin with the start token.
        """
        length = written.shape[2] - 1
        ending = (written[:, :, -1] == END) & totals.isfinite()
        total, place = totals.where(ending, -math.inf).max(1)
        rank = total / length**decoding.length_penalty
        better = rank > self.ranks[sources]
        tokens = written.take_along_dim(place[:, None, None], 1)[:, 0, 1:]
        self.ranks[sources] = rank.where(better, self.ranks[sources])
        self.totals[sources] = total.where(better, self.totals[sources])
        self.tokens[sources, :length] = tokens.where(better[:, None], self.tokens[sources, :length])

    def outputs(self) -> list[Hypothesis]:
        pairs = zip(self.tokens.tolist(), self.totals.tolist(), strict=True)
        return [Hypothesis(tokens[: tokens.index(END)], total) for tokens, total in pairs]


def _has_ended(written: Tensor, totals: Tensor) -> Tensor:
    last = written[:, :, -1]
    return (last == END) | (last == PAD) | ~totals.isfinite()
