"""Muon: momentum whose step is made orthogonal, for the matrices of hidden layers.

All directions of a matrix then learn at one pace (Jordan et al., 2024). The step is scaled to the
size of Adam's, so both share a rate (Liu et al., 2025), and AdamW updates all other parameters.
PyTorch's own Muon multiplies in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS, _LEAST_SIDE, _MOST_OBLONG = 5, 16, 8
_MOMENTUM, _ADAM_STEP = 0.95, 0.2


def orthogonalised(matrices: Tensor) -> Tensor:
    """``[n, rows, columns]`` with every singular value brought near 1, by Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def hidden_matrices(module: nn.Module) -> set[nn.Parameter]:
    """Not tables of embeddings, nor matrices so thin that they must be inputs or outputs."""
    tables = {m.weight for m in module.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)}
    found = set()
    for parameter in module.parameters():
        if parameter.ndim >= 2 and parameter not in tables:
            short, long = sorted((len(parameter), parameter[0].numel()))
            if short >= _LEAST_SIDE and long <= _MOST_OBLONG * short:
                found.add(parameter)
    return found


class Muon(torch.optim.AdamW):
    def __init__(
        self, groups: Sequence[dict[str, Any]], matrices: set[nn.Parameter], **adam: Any
    ) -> None:
        super().__init__(groups, **adam)
        self.matrices = matrices
        self._step_supports_amp_scaling = False  # The scaler must unscale before it calls step.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter in self.matrices and parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for alike in by_shape.values():
                steps = orthogonalised(torch.stack([self._pushed(one) for one in alike]))
                size = group["lr"] * _ADAM_STEP * max(steps.shape[1:]) ** 0.5
                for parameter, step in zip(alike, steps, strict=True):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(step.reshape_as(parameter), alpha=size)
        super().step()

    def _pushed(self, parameter: nn.Parameter) -> Tensor:
        """Nesterov's momentum, as a matrix. It takes the gradient, so that AdamW passes it by."""
        gradient, parameter.grad = parameter.grad, None
        assert gradient is not None
        if "momentum_buffer" not in (state := self.state[parameter]):
            state["momentum_buffer"] = torch.zeros_like(parameter)
        velocity = state["momentum_buffer"].lerp_(gradient, 1 - _MOMENTUM)
        return gradient.lerp_(velocity, _MOMENTUM).flatten(1)
