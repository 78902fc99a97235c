"""Faster float32 inference on AMD's processors.

PyTorch multiplies matrices with MKL, which leaves half of such a core idle. oneDNN, which PyTorch
also holds, uses all of it, and gives the same products to the rounding of float32.
"""

from functools import cache

import torch
from torch import Tensor, nn

_MIN_ROWS, _MIN_WEIGHTS = 32, 512 * 512
"""With fewer of both, a call to oneDNN costs more than it saves."""


class Linear(nn.Linear):
    """``nn.Linear``, which multiplies through oneDNN where no gradient or graph is recorded."""

    def forward(self, input: Tensor) -> Tensor:
        traced = torch.is_grad_enabled() or torch.compiler.is_compiling()
        if traced or not input.is_cpu or torch.is_autocast_enabled("cpu") or not _onednn_gains():
            return super().forward(input)
        rows = input.reshape(-1, self.in_features)
        small = len(rows) < _MIN_ROWS and self.weight.numel() < _MIN_WEIGHTS
        if small or not len(rows) or not rows.dtype == self.weight.dtype == torch.float32:
            return super().forward(input)
        product = torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")
        return product.view(*input.shape[:-1], -1)


@cache
def _onednn_gains() -> bool:
    amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return amd and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def with_onednn(module: nn.Module) -> nn.Module:
    """``module``, with each of its plain dense layers turned into a ``Linear`` in place."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
    return module
