"""A restricted Boltzmann machine, with the energy −b·v − c·h − hᵀW(v − m).

Taking the mean example m off the visible units changes no distribution that the machine can have,
and makes descent better conditioned (Montavon and Müller, 2012). Samples and the partition
function both come from annealed importance sampling (Neal, 2001; Salakhutdinov and Murray, 2008).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.dense import Linear
from rung.nets.generative import pseudo
from rung.nets.generative.model import Generative, Judged
from rung.nets.generative.units import Bits, Units, coin, surprise
from rung.nets.parts import initialise
from rung.settings.recipe import Init

STEPS = 2000
_SETTLING = 0.2  # The share of a sample's steps that are taken in the machine itself.


class Rbm(Generative):
    centre: Tensor

    def __init__(self, units: Units, width: int, init: Init) -> None:
        super().__init__()
        self.units, self.hidden = units, Linear(units.width, width)
        self.bias = nn.Parameter(torch.zeros(units.width))
        self.register_buffer("centre", units.usual(torch.zeros(0, units.width)))
        initialise(self.hidden, init)

    @torch.no_grad()
    def start(self, values: Tensor) -> None:
        self.centre.copy_(self.units.usual(values))
        self.bias.copy_(self.units.logits_of(self.centre))

    def up(self, visible: Tensor) -> Tensor:
        """The logits of p(h | v)."""
        return self.hidden(visible - self.centre).float()

    def down(self, hidden: Tensor) -> Tensor:
        """The logits of p(v | h)."""
        return torch.addmm(self.bias, hidden, self.hidden.weight).float()

    def forward(self, visible: Tensor) -> Tensor:
        return self.up(visible).sigmoid()

    def free_energy(self, visible: Tensor, up: Tensor) -> Tensor:
        """−log Σₕ exp(−energy), given ``up(visible)``."""
        return -(visible @ self.bias) - F.softplus(up).sum(-1)

    def conditionals(self, visible: Tensor, up: Tensor) -> Tensor:
        """The logits of each site, given all the others."""
        if isinstance(self.units, Bits):
            return self.bias + pseudo.of_bits(self.hidden.weight, visible, up)
        return self.bias + pseudo.of_choices(self.hidden.weight, visible, up, self.units)

    def judged(self, values: Tensor) -> Judged:
        up = self.up(values)
        loss = surprise(self.units, self.conditionals(values, up), values)
        return Judged(loss, hidden := up.sigmoid(), self.down(hidden))

    def annealed(self, count: int, heats: Tensor) -> tuple[Tensor, Tensor]:
        """Gibbs chains that start from independent sites, at a heat of 0, and pass through
        ``heats``. The machine is at 1. Gives their last logits, and their log weights."""
        plain = self.units.logits_of(self.centre)
        logits, weights, before = plain.expand(count, -1), plain.new_zeros(count), 0.0
        for heat in heats.tolist():
            up = self.up(visible := self.units.drawn(logits))
            weights += (heat - before) * (visible @ (self.bias - plain))
            weights += (F.softplus(heat * up) - F.softplus(before * up)).sum(-1)
            logits, before = plain.lerp(self.down(coin((heat * up).sigmoid())), heat), heat
        return logits, weights

    @torch.no_grad()
    def log_partition(self, chains: int, steps: int) -> Tensor:
        """An estimate of log Z, which errs on the low side."""
        _, weights = self.annealed(chains, torch.linspace(0, 1, steps + 1)[1:])
        start = self.units.log_normaliser(self.units.logits_of(self.centre)[None])[0]
        start += self.hidden.out_features * math.log(2)
        return start + weights.logsumexp(0) - math.log(chains)

    def imagined(self, count: int, steps: int | None, temperature: float) -> Tensor:
        heats = torch.linspace(0, 1 / (1 - _SETTLING), (steps or STEPS) + 1)[1:]
        return self.annealed(count, heats.clamp(max=1))[0]

    def filters(self) -> Tensor:
        return self.hidden.weight.detach()
