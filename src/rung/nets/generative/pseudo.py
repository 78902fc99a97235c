"""Pseudo-likelihood: what an RBM's hidden units say of each site, given the rest (Besag, 1975).

``weight`` is ``[hidden, width]``, and ``up`` the hidden logits ``[n, hidden]`` of ``visible``.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from rung.nets.generative.units import SoftmaxUnits

_TOGETHER, _LARGEST_WEIGHT = 4, 20.0  # so that a product of so many exp(w) fits in float32
_VALUES_AT_ONCE = 1 << 19


def of_bits(weight: Tensor, visible: Tensor, up: Tensor) -> Tensor:
    """The hidden units' part of each bit's conditional logit.

    Turning bit i on lowers the free energy by Σⱼ log(1 − pⱼ + pⱼ exp(wⱼᵢ)).

    Multiplied out over four hidden units, the product inside is a sum of 16 terms, each a factor of
    the example times a factor of the bit. So it is a matrix product, with a quarter of the
    logarithms. A grey value lies between turning on and turning off.
    """
    spare = -len(weight) % _TOGETHER
    both = F.pad(torch.cat([weight, -weight], 1), (0, 0, 0, spare))
    factors = both.clamp(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).exp()
    up = F.pad(up, (0, spare)).T
    examples = _expand_product((-up).sigmoid(), up.sigmoid())
    bits = _expand_product(torch.ones_like(factors), factors)
    if torch.compiler.is_exporting():  # The loop spares memory, but would be written out in full.
        total = (examples.mT @ bits).log().sum(0)
    else:
        total = visible.new_zeros(len(visible), both.shape[1])
        with torch.autocast(visible.device.type, enabled=False):
            for of_examples, of_bit in zip(examples, bits, strict=True):
                total += (of_examples.T @ of_bit).log_()
    on, off = total.chunk(2, 1)
    return on.lerp(-off, visible)


def _expand_product(first: Tensor, second: Tensor) -> Tensor:
    """From two ``[hidden, m]`` to the terms ``[hidden / 4, 16, m]`` of Π (first + second)."""
    pairs = torch.stack([first, second], 1).unflatten(0, (-1, _TOGETHER))
    terms, *others = pairs.unbind(1)
    for pair in others:
        terms = (terms[:, :, None] * pair[:, None]).flatten(1, 2)
    return terms


def of_some_bits(weight: Tensor, visible: Tensor, up: Tensor, bits: Tensor) -> Tensor:
    """As ``of_bits``, for ``bits[n, k]`` alone."""
    bit_weights = weight.T[bits]
    off = up[:, None] - visible.gather(1, bits)[..., None] * bit_weights
    return (F.softplus(off + bit_weights) - F.softplus(off)).sum(-1)


def of_choices(weight: Tensor, visible: Tensor, up: Tensor, units: SoftmaxUnits) -> Tensor:
    """For each unit, the free energy that is saved with it in place of its group's chosen one."""
    rows, size = weight.T.contiguous(), max(_VALUES_AT_ONCE // weight.numel(), 1)
    chosen = units.likeliest(visible) + units.firsts

    def saved(logits: Tensor, places: Tensor) -> Tensor:
        return F.softplus((logits[:, None] - rows[places])[:, units.groups].add_(rows)).sum(-1)

    if torch.compiler.is_exporting():  # A graph cannot cut up a batch of any size.
        return saved(up, chosen)
    return torch.cat([*map(saved, up.split(size), chosen.split(size))])
