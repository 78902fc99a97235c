"""Networks that correct a seasonal naive forecast, and the step from corrections to forecasts.

The default is a plain ``DenseNet`` on a forecast's features. A recurrent net or a Transformer also
reads the history itself, in patches of several periods (Nie et al., 2023).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rung.nets.dense import DenseNet, Layout
from rung.nets.text.encoders import encoder_of
from rung.settings import Recipe


class SequenceForecaster(nn.Module):
    """A dense head on the features, and on an encoder's last state over ``[patches, width]``."""

    def __init__(self, layout: Layout, shape: tuple[int, int], recipe: Recipe) -> None:
        super().__init__()
        patches, width = shape
        self.encoder = encoder_of(
            recipe.model or "", width, recipe.changed(bidirectional=False), patches
        )
        self.head = DenseNet(Layout(layout.numbers + self.encoder.width, layout.levels), 1, recipe)

    def forward(self, numbers: Tensor, codes: Tensor, history: Tensor) -> Tensor:
        states = self.encoder(history, torch.ones_like(history[..., 0], dtype=torch.bool))
        return self.head(torch.cat([numbers, states[:, -1]], 1), codes)


def correction(network: nn.Module, numbers: Tensor, codes: Tensor, *history: Tensor) -> Tensor:
    """A network's ``[n, 1]`` output, with the history only if it reads one."""
    return network(numbers, codes, *(history if isinstance(network, SequenceForecaster) else ()))


class Forecaster(nn.Module):
    """The forecasts to be blended, in the target's units and in float64.

    They are the weighted mean of the ``networks``' forecasts, the seasonal naive one, and one for
    each of the first ``statistical`` features, which are corrections of that. ``anchor`` holds the
    naive forecast, the unit and the networks' base, and 1 where no forecast may be negative. With a
    ``log_offset`` the first three are of log(value + offset), mirrored below zero.
    """

    shares: Tensor

    def __init__(
        self,
        networks: Sequence[nn.Module],
        shares: Sequence[float],
        statistical: int,
        log_offset: float,
    ) -> None:
        super().__init__()
        self.networks, self.statistical = nn.ModuleList(networks), statistical
        self.log_offset = log_offset
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.double))
        self.reads_history = any(isinstance(network, SequenceForecaster) for network in networks)

    def forward(self, numbers: Tensor, codes: Tensor, anchor: Tensor, *history: Tensor) -> Tensor:
        learned = [correction(network, numbers, codes, *history) for network in self.networks]
        plain = torch.zeros_like(numbers[:, :1]), numbers[:, : self.statistical]
        naive, unit, base, nonnegative = anchor.split(1, 1)
        parts = (
            base + unit * torch.cat(learned, 1).double(),
            naive + unit * torch.cat(plain, 1).double(),
        )
        forecasts = torch.cat(parts, 1)
        if offset := self.log_offset:
            shifted = forecasts.exp()
            forecasts = torch.where(
                shifted < offset, offset - offset**2 / shifted, shifted - offset
            )
        forecasts = torch.where(nonnegative > 0.5, forecasts.clamp(min=0), forecasts)
        mean = (forecasts[:, : len(learned)] * self.shares).sum(1, keepdim=True)
        return torch.cat([mean, forecasts[:, len(learned) :]], 1)
