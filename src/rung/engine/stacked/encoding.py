"""The first layer of k nets: each member's rows of the shared table, times its weights.

Numbers, their pieces and one-hot categories lie side by side in one matrix. Categories of very
many levels pick rows of the weights instead. A column's learned scale is folded into its rows.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rung.engine.data import DenseData
from rung.engine.stacked.parameters import Parameters
from rung.nets.dense import DenseNet

ONE_HOT_LEVELS = 2048  # of all columns together


class DeviceTable:
    """``DenseData`` on a device. An unknown category has level 0, and is not ``known``."""

    def __init__(self, data: DenseData, device: str) -> None:
        self.layout, self.heads = data.layout, data.heads
        sizes = np.array(data.layout.levels, np.int32)
        codes, starts = data.codes[:, sizes > 0], (sizes.cumsum(dtype=np.int32) - sizes)[sizes > 0]
        known = (codes >= 0) & (codes < sizes[sizes > 0])
        arrays = data.numbers, starts + codes * known, known, data.targets, data.weights
        self.numbers, self.levels, self.known, self.targets, self.weights = (
            torch.tensor(array, device=device) for array in arrays
        )
        self.device = self.numbers.device
        self.one_hot = sum(data.layout.levels) <= ONE_HOT_LEVELS


@dataclass(frozen=True, eq=False)
class Encoded:
    """A batch as the first layer reads it.

    ``inputs`` meet the first rows of the weights. ``picks`` has places among the other rows.
    """

    inputs: Tensor  # [k, rows, inputs]
    picks: Tensor | None = None  # [k, rows, categories]
    known: Tensor | None = None


class FirstLayer:
    """The forward and backward passes of k networks' first layers."""

    def __init__(self, table: DeviceTable, networks: Sequence[DenseNet]) -> None:
        self.table, first, device = table, networks[0].first, table.device
        self.soft_clip, self.bins = first.soft_clip, first.bins
        self.binned = torch.tensor(first.binned, dtype=torch.long, device=device)
        cuts = [[n.first.edges[:, :-1], n.first.slopes(), n.first.centres] for n in networks]
        self.cuts = torch.stack([torch.stack(member_cuts) for member_cuts in cuts]).to(device)
        count, levels = table.layout.numbers, table.layout.levels
        categories = np.arange(len(levels)).repeat(levels)
        owners = [np.arange(count), np.repeat(first.binned, first.bins), count + categories]
        self.owners = torch.tensor(np.concatenate(owners), dtype=torch.long, device=device)
        self.level_count = len(categories)
        if first.scale is not None:
            membership = categories[:, None] == np.arange(len(levels))
            self.membership = torch.tensor(membership, dtype=torch.float32, device=device)

    def select(self, members: Tensor) -> Self:
        subset = copy(self)
        subset.cuts = self.cuts[members]
        return subset

    def encode(self, rows: Tensor) -> Encoded:
        """Encode each member's batch. ``rows`` is ``[k, rows]``."""
        table = self.table
        numbers = plain = table.numbers[rows]
        if self.soft_clip:
            plain = numbers.clamp(-1e6, 1e6)
            plain = plain * (1 + plain * plain / 9).rsqrt()
        parts = [plain]
        if len(self.binned):
            edges, slopes, centres = self.cuts[:, None].unbind(2)  # [k, 1, binned, bins]
            risen = (numbers.index_select(2, self.binned)[..., None] - edges).mul_(slopes)
            parts.append(risen.clamp_(0, 1).sub_(centres).flatten(2))
        if self.level_count:
            picks, known = table.levels[rows].long(), table.known[rows].float()
            if not table.one_hot:
                return Encoded(torch.cat(parts, 2), picks, known)
            parts.append(numbers.new_zeros(*rows.shape, self.level_count).scatter_(2, picks, known))
        return Encoded(torch.cat(parts, 2) if len(parts) > 1 else plain)

    def forward(self, encoded: Encoded, parameters: Parameters) -> Tensor:
        """The layer's sums ``[k, rows, width]``, before the activation."""
        weight, count = parameters.weights[0], encoded.inputs.shape[2]
        if parameters.scale is not None:
            weight = weight * parameters.scale.index_select(1, self.owners)[..., None]
        sums = torch.baddbmm(parameters.biases[0], encoded.inputs, weight[:, :count])
        if encoded.picks is not None and encoded.known is not None:
            picked = weight[:, count:].gather(1, _across(encoded.picks, sums))
            sums += (picked.view(*encoded.picks.shape, -1) * encoded.known[..., None]).sum(2)
        return sums

    def backward(
        self, encoded: Encoded, delta: Tensor, parameters: Parameters, gradient: Parameters
    ) -> None:
        """From ``delta``, the gradient of the sums, fill in that of the weights and scales."""
        total, count = gradient.weights[0], encoded.inputs.shape[2]
        torch.bmm(encoded.inputs.mT, delta, out=total[:, :count])
        if encoded.picks is not None and encoded.known is not None:
            by_pick = (delta[:, :, None] * encoded.known[..., None]).flatten(1, 2)
            total[:, count:].zero_().scatter_add_(1, _across(encoded.picks, delta), by_pick)
        if parameters.scale is not None and gradient.scale is not None:
            # So far a column's rows W hold the gradient G of s·W. Then ∂s = ⟨G, W⟩, and ∂W = s·G.
            self._sum_by_column((total * parameters.weights[0]).sum(2), gradient.scale)
            total.mul_(parameters.scale.index_select(1, self.owners)[..., None])

    def _sum_by_column(self, values: Tensor, out: Tensor) -> None:
        """Sum the values of the weights' rows by the column of the table that owns them.

        No two additions meet in one place, where a GPU would leave their order to chance.
        """
        count, binned = self.table.layout.numbers, len(self.binned)
        numbers, pieces, levels = values.split([count, binned * self.bins, self.level_count], 1)
        if binned:
            numbers = numbers.index_add(1, self.binned, pieces.unflatten(1, (binned, -1)).sum(2))
        out[:, :count].copy_(numbers)
        if self.table.layout.levels:
            out[:, count:].copy_(levels @ self.membership)


def _across(picks: Tensor, sums: Tensor) -> Tensor:
    """``[k, rows · categories, width]``, as ``gather`` and ``scatter_add_`` want their places."""
    return picks.flatten(1)[..., None].expand(-1, -1, sums.shape[2])
