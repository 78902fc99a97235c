"""What any network's inner activations tell: an embedding of its input, and a saliency map.

The map is gradient times activation, summed over channels: Grad-CAM (Selvaraju et al., 2017)
without its averaging of the gradient, which is HiResCAM (Draelos and Carin, 2020).
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MAPS_SUMMED, _MIN_CELLS = 3, 3


def _trace(
    network: nn.Module, inputs: Sequence[Tensor], visit: Callable[[nn.Module, Tensor], None]
) -> Tensor:
    """Run ``network``, and show ``visit`` each layer with the floats that enter and leave it.

    Only a layer's first call counts, so that a second pass over a mirror image does not.
    """
    finished: set[nn.Module] = set()

    def show(module: nn.Module, value: Any) -> None:
        if module not in finished and isinstance(value, Tensor) and value.is_floating_point():
            visit(module, value)

    def before(module: nn.Module, arguments: tuple[Any, ...]) -> None:
        if arguments and not isinstance(module, nn.LayerNorm):
            show(module, arguments[0])

    def after(module: nn.Module, _: Any, output: Any) -> None:
        show(module, output)
        finished.add(module)

    with ExitStack() as hooks:
        for module in network.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(before))
                hooks.enter_context(module.register_forward_hook(after))
        return network(*inputs)


def penultimate_layer(network: nn.Module, inputs: Sequence[Tensor]) -> Tensor | None:
    """The last vectors ``[n, width]`` before the outputs. A linear model of tokens has none."""
    vectors: list[Tensor] = []

    def visit(module: nn.Module, value: Tensor) -> None:
        if value.ndim == 2 and len(value) == len(inputs[0]):
            vectors.append(value)

    outputs = _trace(network, inputs, visit)
    widths = {outputs.shape[1], 2}  # A user's module may give two logits for one.
    return next((vector for vector in reversed(vectors) if vector.shape[1] not in widths), None)


def saliency_map(network: nn.Module, image: Tensor, score: Callable[[Tensor], Tensor]) -> Tensor:
    """How much each pixel of ``image`` [channels, height, width] speaks for ``score(outputs)``.

    It is [height, width]: the sum of the maps of a CNN's last three resolutions, or of a vision
    Transformer's last three layer norms. A dense network has the one map of its pixels.
    """
    by_size: dict[tuple[int, ...], Tensor] = {}
    tokens: list[Tensor] = []

    def visit(module: nn.Module, value: Tensor) -> None:
        if value.requires_grad and value.ndim == 4 and min(value.shape[2:]) >= _MIN_CELLS:
            if not (isinstance(module, nn.LayerNorm | nn.Linear) or tokens):
                by_size[tuple(value.shape[2:])] = value
        elif value.requires_grad and value.ndim == 3 and isinstance(module, nn.LayerNorm):
            tokens.append(value)

    with torch.enable_grad():
        pixels = image[None].clone().requires_grad_()
        total = score(_trace(network, (pixels,), visit)).sum()
        coarse = [by_size[size] for size in sorted(by_size, reverse=True)]
        layers = (tokens or coarse[1:] or coarse or [pixels])[-_MAPS_SUMMED:]
        gradients = torch.autograd.grad(total, layers, materialize_grads=True)
    saliency = image.new_zeros(image.shape[1:])
    for layer, gradient in zip(layers, gradients, strict=True):
        products = (layer.detach() * gradient).float()[0]
        cells = _as_grid(products.sum(1)) if tokens else products.sum(0)
        cells = F.interpolate(cells[None, None], saliency.shape, mode="bilinear")[0, 0]
        saliency += cells / cells.abs().max().clamp(min=1e-30)
    return saliency


def _as_grid(tokens: Tensor) -> Tensor:
    """The patches' values as a square, without the class token and registers before them."""
    side = math.isqrt(len(tokens))
    return tokens[-side * side :].reshape(side, side)
