"""Muon: momentum whose step is made orthogonal, for the matrices of hidden layers.

All directions of a matrix then learn at one pace (Jordan et al., 2024). The step is scaled to the
size of Adam's, so both share a rate (Liu et al., 2025), and AdamW updates all other parameters.
PyTorch's own Muon goes matrix by matrix, and always in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS, _MIN_SIDE, _MAX_OBLONG = 5, 16, 8
_MOMENTUM, _ADAM_STEP = 0.95, 0.2


def newton_schulz(matrices: Tensor) -> Tensor:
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
    """The parameters that Muon orthogonalises.

    They are neither tables of embeddings, nor matrices so thin that they must be inputs or outputs.
    """
    tables = {m.weight for m in module.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)}
    matrices = set()
    for parameter in module.parameters():
        if parameter.ndim >= 2 and parameter not in tables:
            short, long = sorted((len(parameter), parameter[0].numel()))
            if short >= _MIN_SIDE and long <= _MAX_OBLONG * short:
                matrices.add(parameter)
    return matrices


class Muon(torch.optim.AdamW):
    """The Muon optimiser for ``matrices``, with AdamW for all other parameters.

    Matrices of one shape, or of its transpose, are made orthogonal in one batch.

    With a ``GradScaler``, the gradients must be unscaled before the step.
    """

    def __init__(
        self,
        groups: Sequence[dict[str, Any]],
        matrices: set[nn.Parameter],
        bfloat16: bool = False,
        **adam: Any,
    ) -> None:
        super().__init__(groups, **adam)
        self.matrices, self.bfloat16 = matrices, bfloat16

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        overflowed = getattr(self, "found_inf", None)  # The scaler leaves a fused rule to skip.
        for group in self.param_groups:
            rate = group["lr"] if overflowed is None else group["lr"] * (overflowed == 0)
            matrices = [p for p in group["params"] if p in self.matrices and p.grad is not None]
            if matrices:
                for matrix in matrices if overflowed is not None else ():
                    matrix.grad.masked_fill_(overflowed != 0, 0)
                steps = self._orthogonal_steps(self._nesterov(matrices), rate)
                torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
                torch._foreach_sub_(matrices, steps)
        super().step()

    def _nesterov(self, parameters: list[Any]) -> list[Tensor]:
        """Nesterov's momentum. It takes the gradients, so that AdamW passes the parameters by."""
        gradients = [parameter.grad for parameter in parameters]
        for parameter in parameters:
            parameter.grad = None
            if "momentum_buffer" not in (state := self.state[parameter]):
                state["momentum_buffer"] = torch.zeros_like(parameter)
        velocities = [self.state[parameter]["momentum_buffer"] for parameter in parameters]
        torch._foreach_lerp_(velocities, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, velocities, _MOMENTUM)
        return gradients

    def _orthogonal_steps(self, momenta: list[Tensor], rate: Tensor | float) -> list[Tensor]:
        """Orthogonalise the momenta, and scale them to steps.

        Each has its momentum's shape and is contiguous, so that one kernel applies them all.
        """
        by_shape: dict[tuple[int, int], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        matrices = [momentum.flatten(1) for momentum in momenta]
        for place, (rows, columns) in enumerate(matrix.shape for matrix in matrices):
            by_shape[min(rows, columns), max(rows, columns)][rows > columns].append(place)
        steps = list(momenta)
        for (_, long), (wide, tall) in by_shape.items():
            batch = torch.stack([matrices[n] for n in wide] + [matrices[n].T for n in tall])
            orthogonal = newton_schulz(batch.bfloat16() if self.bfloat16 else batch).to(batch.dtype)
            orthogonal *= rate * (_ADAM_STEP * long**0.5)
            results = *orthogonal[: len(wide)], *orthogonal[len(wide) :].mT.contiguous()
            for place, step in zip(wide + tall, results, strict=True):
                steps[place] = step.reshape_as(momenta[place])
        return steps
