"""A linear-chain conditional random field, or CRF (Lafferty et al., 2001), over tag sequences."""

import torch
from torch import Tensor, nn

_FORBIDDEN = -1e4


class CRF(nn.Module):
    """A CRF layer: a sequence scores the sum of its tags' own scores and of its transitions'.

    ``allowed[i, j]`` says whether tag j may follow tag i, and its last row which tags may come
    first. No other sequence has any probability.
    """

    allowed: Tensor

    def __init__(self, allowed: Tensor) -> None:
        super().__init__()
        self.register_buffer("allowed", allowed, persistent=False)
        # Flat, so that it counts as a bias: it is neither decayed nor made orthogonal.
        self.steps = nn.Parameter(torch.zeros(allowed.numel()))

    def transitions(self) -> tuple[Tensor, Tensor]:
        """The scores of each first tag, and of each step from a row's tag to a column's."""
        steps = self.steps.view_as(self.allowed).masked_fill(~self.allowed, _FORBIDDEN)
        return steps[-1], steps[:-1]

    def log_probability(self, scores: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """The log probability ``[n]`` of ``tags``, from scores ``[n, words, tags]``."""
        first, steps = self.transitions()
        scores = scores.to(steps.dtype)
        emissions = scores.gather(2, tags[..., None])[..., 0]
        moves = torch.cat([first[tags[:, :1]], steps[tags[:, :-1], tags[:, 1:]]], dim=1)
        by_word = scores.unbind(1)
        totals = [first + by_word[0]]
        for word in by_word[1:]:
            totals.append((totals[-1][:, :, None] + steps).logsumexp(1) + word)
        ends = torch.stack(totals, 1)[torch.arange(len(tags), device=tags.device), mask.sum(1) - 1]
        return ((emissions + moves) * mask).sum(1) - ends.logsumexp(1)

    @torch.no_grad()
    def best(self, scores: Tensor, mask: Tensor) -> Tensor:
        """Viterbi decoding: the likeliest tags, ``[n, words]``."""
        first, steps = self.transitions()
        stay = torch.arange(len(first), device=scores.device)
        totals, sources = first + scores[:, 0], []
        for place in range(1, scores.shape[1]):
            reached, source = (totals[:, :, None] + steps).max(1)
            totals = torch.where(mask[:, place, None], reached + scores[:, place], totals)
            sources.append(torch.where(mask[:, place, None], source, stay))
        path = [totals.argmax(1, keepdim=True)]
        for source in reversed(sources):
            path.append(source.gather(1, path[-1]))
        return torch.cat(path[::-1], dim=1)
