"""Sampling text from a language model, token by token. Top-p follows Holtzman et al. (2020)."""

import math

import torch
from torch import Tensor

from rung.nets.text.beam import Step
from rung.nets.text.embedding import END, PAD, START, UNKNOWN
from rung.nets.text.language import LanguageModel
from rung.settings.text import Sampling


def sampling_probabilities(scores: Tensor, sampling: Sampling) -> Tensor:
    """Each token's probability after temperature, then top-k, then top-p."""
    ranked, order = scores.double().sort(dim=1, descending=True, stable=True)
    ranked[:, 1 if sampling.temperature == 0 else sampling.top_k or ranked.shape[1] :] = -math.inf
    shares = ((ranked - ranked[:, :1]) / (sampling.temperature or 1.0)).softmax(1)
    if sampling.top_p < 1:
        shares[shares.cumsum(1) - shares >= sampling.top_p] = 0
    return torch.zeros_like(shares).scatter(1, order, shares / shares.sum(1, keepdim=True))


def sampling_step(step: Step, sampling: Sampling, generator: torch.Generator) -> Step:
    """A decoder's ``step`` that draws a token and favours it, so that greedy search samples."""

    def draw(
        tokens: Tensor, fixed: list[Tensor], changing: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        following, changing = step(tokens, fixed, changing)
        following[:, :END] = -math.inf
        shares = sampling_probabilities(following.cpu(), sampling)
        drawn = torch.multinomial(shares, 1, generator=generator).to(following.device)
        return torch.full_like(following, -1.0).scatter(1, drawn, 0.0), changing

    return draw


@torch.no_grad()
def sample_tokens(
    network: LanguageModel,
    prompts: Tensor,
    length: int,
    may_end: bool,
    sampling: Sampling,
    generator: torch.Generator,
) -> list[list[int]]:
    """Sample up to ``length`` tokens after each row of ``prompts``, without the ending one.

    When the context is full, the network starts again from its newer half.
    """
    banned = [PAD, UNKNOWN, START, *([] if may_end else [END])]
    written: list[list[int]] = [[] for _ in prompts]
    going, seen = torch.arange(len(prompts)), prompts[:, -network.context :]
    unread, state = seen, list[Tensor]()
    for _ in range(length):
        scores, state = network.next_logits(unread, state)
        scores[:, banned] = -math.inf
        tokens = torch.multinomial(
            sampling_probabilities(scores.cpu(), sampling), 1, generator=generator
        )
        on = tokens[:, 0] != END
        going, unread = going[on], tokens[on].to(prompts.device)
        if not len(going):
            break
        if not on.all():
            seen, state = seen[on], [part[on] for part in state]
        for row, token in zip(going.tolist(), unread[:, 0].tolist(), strict=True):
            written[row].append(token)
        seen = torch.cat([seen, unread], dim=1)
        if seen.shape[1] > network.context:
            seen = seen[:, -(network.context // 2) :]
            unread, state = seen, []
    return written
