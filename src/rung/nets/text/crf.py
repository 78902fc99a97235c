"""A linear-chain conditional random field (Lafferty et al., 2001) over sequences of tags."""

import torch
from torch import Tensor, nn

_FORBIDDEN = -1e4


class CRF(nn.Module):
    """A sequence's score is the sum of its tags' own scores and of those of its steps.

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
        """``[n]``, from scores ``[n, words, tags]``."""
        first, steps = self.transitions()
        scores = scores.to(steps.dtype)
        own = scores.gather(2, tags[..., None])[..., 0]
        moves = torch.cat([first[tags[:, :1]], steps[tags[:, :-1], tags[:, 1:]]], dim=1)
        each = scores.unbind(1)
        totals = [first + each[0]]
        for word in each[1:]:
            totals.append((totals[-1][:, :, None] + steps).logsumexp(1) + word)
        ends = torch.stack(totals, 1)[torch.arange(len(tags), device=tags.device), mask.sum(1) - 1]
        return ((own + moves) * mask).sum(1) - ends.logsumexp(1)

    @torch.no_grad()
    def best(self, scores: Tensor, mask: Tensor) -> Tensor:
        """``[n, words]``: the likeliest tags, by Viterbi's algorithm."""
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
