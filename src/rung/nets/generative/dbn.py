"""A deep belief net: a Boltzmann machine on top, and directed layers from there down to the data.

Each layer is first learned as a machine on the features of the one below. The net is scored by
the variational bound of Hinton, Osindero and Teh (2006), with its upward pass as the posterior.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from rung.nets.generative.model import Generative, GenerativeOutputs, per_example_noise
from rung.nets.generative.rbm import Rbm
from rung.nets.generative.units import BernoulliUnits, Units, bernoulli, cross_entropy
from rung.settings.recipe import Init

_PAIRS_OF_DRAWS = 2


class Dbn(Generative):
    """A deep belief net (DBN): a stack of restricted Boltzmann machines.

    ``log_partition`` is that of the top machine, which training estimates last.
    """

    log_partition: Tensor

    def __init__(self, units: Units, widths: Sequence[int], init: Init) -> None:
        super().__init__()
        below = [units, *map(BernoulliUnits, widths[:-1])]
        self.units = units
        self.layers = nn.ModuleList(Rbm(*pair, init) for pair in zip(below, widths, strict=True))
        self.register_buffer("log_partition", torch.zeros(()))

    @property
    def machines(self) -> list[Rbm]:
        return cast(list[Rbm], list(self.layers))

    @torch.no_grad()
    def start(self, values: Tensor, first: int = 0) -> None:
        """Initialise the layers from ``values``. Those below ``first`` are left as they are."""
        for place, machine in enumerate(self.machines):
            if place >= first:
                machine.start(values)
            values = machine(values)
        self.log_partition.copy_(self.machines[-1].log_partition(1, 1))

    @torch.no_grad()
    def remember(self, values: Tensor) -> None:
        for machine in self.machines:
            machine.remember(values)
            values = machine(values)

    def forward(self, values: Tensor) -> Tensor:
        for machine in self.machines:
            values = machine(values)
        return values

    def negative_bound(self, values: Tensor, noise: Tensor) -> Tensor:
        """Minus the variational bound on each example's log probability, by one draw.

        ``noise`` is uniform, for every hidden unit below the top layer.
        """
        *lower, top = self.machines
        total = self.log_partition.expand(values.shape[0])
        widths = [machine.hidden.out_features for machine in lower]
        for machine, uniform in zip(lower, noise.split(widths, 1), strict=True):
            chances = (up := machine.up(values)).sigmoid()
            hidden = (uniform < chances).float()
            entropy = cross_entropy(BernoulliUnits(up.shape[1]), up, chances)
            total = total + cross_entropy(machine.units, machine.down(hidden), values) - entropy
            values = hidden
        return total + top.free_energy(values, top.up(values))

    def noise(self, values: Tensor) -> tuple[Tensor, ...]:
        width = sum(machine.units.width for machine in self.machines[1:])
        return (per_example_noise(values, _PAIRS_OF_DRAWS, width),)

    def evaluate_with(self, values: Tensor, *noise: Tensor) -> GenerativeOutputs:
        first, *upper = self.machines
        loss = torch.stack([self.negative_bound(values, draw) for draw in noise[0]]).mean(0)
        hidden = features = self(values)
        for machine in reversed(upper):
            hidden = machine.down(hidden).sigmoid()
        return GenerativeOutputs(loss, features, first.down(hidden))

    def sample_logits(self, count: int, steps: int | None, temperature: float) -> Tensor:
        *lower, top = self.machines
        logits = top.sample_logits(count, steps, temperature)
        for machine in reversed(lower):
            logits = machine.down(bernoulli(logits.sigmoid()))
        return logits

    def filters(self) -> Tensor:
        return self.machines[0].filters()
