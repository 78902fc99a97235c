"""The parameters of k nets as one ``[k, parameters]`` tensor, so that a step of all is one rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from rung.nets.dense import DenseNet


def views_of(network: DenseNet) -> list[Tensor]:
    """Views of a network's ``[in, out]`` weights, its ``[1, out]`` biases, then any scales."""
    first = network.first
    later = [module for module in network.rest if isinstance(module, nn.Linear)]
    weights = [first.weight.detach(), *(module.weight.detach().T for module in later)]
    biases = [bias.detach()[None] for bias in (first.bias, *(module.bias for module in later))]
    return [*weights, *biases, *([] if first.scale is None else [first.scale.detach()])]


def publish(values: Tensor, network: DenseNet) -> None:
    """Copy one net's row of ``Parameters.flat`` to its torch module."""
    views = views_of(network)
    for view, part in zip(views, values.split([view.numel() for view in views]), strict=True):
        view.copy_(part.view(view.shape))


def per_member(values: Iterable[float], device: torch.device | str) -> Tensor:
    """One value for each member, as ``[k, 1]``."""
    return torch.tensor(list(values), dtype=torch.float32, device=device)[:, None]


@dataclass(frozen=True, eq=False)
class Parameters:
    """The weights, biases and scales of k networks, as views of ``flat``.

    It may as well hold gradients. ``shapes`` are those of ``views_of``.
    """

    flat: Tensor
    shapes: tuple[torch.Size, ...]

    @classmethod
    def of(cls, networks: Sequence[DenseNet], device: torch.device) -> Self:
        rows = [torch.cat([view.flatten() for view in views_of(net)]) for net in networks]
        return cls(torch.stack(rows).to(device), tuple(v.shape for v in views_of(networks[0])))

    @cached_property
    def _views(self) -> list[Tensor]:
        parts = self.flat.split([shape.numel() for shape in self.shapes], 1)
        return [p.view(len(p), *shape) for p, shape in zip(parts, self.shapes, strict=True)]

    @property
    def layers(self) -> int:
        return len(self.shapes) // 2

    @property
    def weights(self) -> list[Tensor]:
        return self._views[: self.layers]

    @property
    def biases(self) -> list[Tensor]:
        return self._views[self.layers : 2 * self.layers]

    @property
    def scale(self) -> Tensor | None:
        return self._views[-1] if len(self.shapes) % 2 else None

    @property
    def all_weights(self) -> Tensor:
        return self.flat[:, : sum(shape.numel() for shape in self.shapes[: self.layers])]
