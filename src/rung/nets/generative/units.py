"""What a model's visible units are: bits, or groups in each of which one unit is on.

Both take logits ``[n, width]``. A *site* is one bit or one group: a pixel, or a table's cell.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class BernoulliUnits(nn.Module):
    """Binary visible units. A value between 0 and 1 is the probability of a 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = self.sites = width

    def usual(self, values: Tensor) -> Tensor:
        """Each unit's share of ``values``, with half an example added on either side."""
        return (values.sum(0) + 0.5) / (len(values) + 1)

    def logits_of(self, shares: Tensor) -> Tensor:
        return shares.logit()

    def means(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def log_normaliser(self, logits: Tensor) -> Tensor:
        return F.softplus(logits).sum(-1)

    def sample(self, logits: Tensor) -> Tensor:
        return bernoulli(logits.sigmoid())

    def floor(self, values: Tensor) -> Tensor:
        """The least cross-entropy that any model has on ``values``: 0 unless some are grey."""
        return (torch.special.entr(values) + torch.special.entr(1 - values)).sum(-1)


class SoftmaxUnits(nn.Module):
    """Softmax units (Salakhutdinov, Mnih and Hinton, 2007), in groups of the sizes ``sizes``."""

    groups: Tensor  # [width]
    firsts: Tensor  # [sites]
    lasts: Tensor  # [sites]

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.width, self.sites, counts = sum(sizes), len(sizes), torch.tensor(sizes)
        self.register_buffer("groups", torch.repeat_interleave(counts), persistent=False)
        self.register_buffer("firsts", counts.cumsum(0) - counts, persistent=False)
        self.register_buffer("lasts", counts.cumsum(0) - 1, persistent=False)

    def _totals(self, values: Tensor) -> Tensor:
        blank = values.new_zeros(values.shape[0], self.sites)
        if torch.compiler.is_exporting():  # ONNX Runtime's threads race over a repeated index_add.
            return blank.scatter_add(1, self.groups.expand_as(values), values)
        return blank.index_add(1, self.groups, values)

    def _highest(self, values: Tensor) -> Tensor:
        blank = values.new_zeros(values.shape[0], self.sites)
        groups = self.groups.expand_as(values)
        return blank.scatter_reduce(1, groups, values, "amax", include_self=False)

    def _log_totals(self, logits: Tensor) -> Tensor:
        highest = self._highest(logits.detach())
        return highest + self._totals((logits - highest[:, self.groups]).exp()).log()

    def usual(self, values: Tensor) -> Tensor:
        counts = values.sum(0, keepdim=True) + 0.5
        return (counts / self._totals(counts)[:, self.groups])[0]

    def logits_of(self, shares: Tensor) -> Tensor:
        return shares.log()

    def means(self, logits: Tensor) -> Tensor:
        return (logits - self._log_totals(logits)[:, self.groups]).exp()

    def log_normaliser(self, logits: Tensor) -> Tensor:
        return self._log_totals(logits).sum(-1)

    def likeliest(self, logits: Tensor) -> Tensor:
        """The argmax ``[n, sites]`` within each group, the last of equals."""
        places = torch.arange(self.width, device=logits.device) - self.firsts[self.groups]
        return self._highest(places * (logits == self._highest(logits)[:, self.groups]))

    def sample_indices(self, logits: Tensor) -> Tensor:
        """Sample a place within each group: one random number, looked up in the running sum."""
        running = F.pad(self.means(logits).cumsum(1), (1, 0))
        before, after = running[:, self.firsts], running[:, self.lasts + 1]
        points = before.lerp(after, torch.rand_like(before))
        places = torch.searchsorted(running, points, right=True) - 1
        return places.clamp(self.firsts, self.lasts) - self.firsts

    def one_hot(self, places: Tensor) -> Tensor:
        blank = torch.zeros(len(places), self.width, device=places.device)
        return blank.scatter_(1, places + self.firsts.to(places.device), 1.0)

    def sample(self, logits: Tensor) -> Tensor:
        return self.one_hot(self.sample_indices(logits))

    def floor(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(values))


Units = BernoulliUnits | SoftmaxUnits


def bernoulli(chances: Tensor) -> Tensor:
    """As ``torch.bernoulli``, but quicker, and with no error where training has diverged."""
    return torch.rand_like(chances).lt_(chances)


def cross_entropy(units: Units, logits: Tensor, values: Tensor) -> Tensor:
    """The cross-entropy of each example, in nats."""
    logits = logits.float()
    return units.log_normaliser(logits) - (logits * values).sum(-1)
