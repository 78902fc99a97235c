"""A network layer by layer: what each gives out, what it stores and what it costs.

One example goes through the network while PyTorch's operation counter runs, so the summary holds
for any module, whatever its ``forward`` does.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Size, Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from rung.core.records import Layer
from rung.nets.dense import DenseNet


def summarise(network: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Layer, ...]:
    """The layers in the order in which they finish on the first example of a batch of ``inputs``.

    A layer is a module with no children, or with parameters or operations of its own. One that
    runs twice is listed twice, and a parameter is counted where it first appears. The network
    and the random state are left as they were.
    """
    counter = FlopCounterMode(display=False, custom_mapping=_UNCOUNTED)
    layers: list[Layer] = []
    counted: set[int] = set()
    starts: list[int] = []  # the unclaimed operations when each module now running began
    claimed = 0

    def unclaimed() -> int:
        return counter.get_total_flops() // 2 - claimed

    def new_parameters(module: nn.Module) -> int:
        new = [p for p in module.parameters(recurse=False) if id(p) not in counted]
        counted.update(map(id, new))
        return sum(p.numel() for p in new)

    def begin(module: nn.Module, arguments: Any) -> None:
        starts.append(unclaimed())

    def end(name: str, module: nn.Module, arguments: Any, output: Any) -> None:
        nonlocal claimed
        operations, parameters = unclaimed() - starts.pop(), new_parameters(module)
        claimed += operations
        is_leaf = not any(True for _ in module.children())
        if operations or parameters or (is_leaf and not isinstance(module, _NO_LAYER)):
            layers.append(
                Layer(name, type(module).__name__, _shape(output), parameters, operations)
            )

    with ExitStack() as hooks, _temporary_eval(network):
        for name, module in network.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(module.register_forward_pre_hook(begin))
                hooks.enter_context(module.register_forward_hook(partial(end, name)))
        with torch.enable_grad(), counter:  # the counter follows modules by their gradients
            network(*_first_example(inputs))
    for name, module in network.named_modules():
        if parameters := new_parameters(module):
            layers.append(Layer(name, type(module).__name__, (), parameters, 0))
    return tuple(layers)


def summarise_dense(network: DenseNet) -> tuple[Layer, ...]:
    """As ``summarise``, from shapes alone. PyTorch's counter takes a second or two to import."""
    first, layers = network.first, []
    inputs, width = network.layout.numbers + first.centres.numel(), len(first.bias)
    for name, module in [("first", first), *network.rest.named_modules(prefix="rest")]:
        operations = inputs * width if module is first else 0
        if isinstance(module, nn.Linear):
            width, operations = module.out_features, module.weight.numel()
        if not isinstance(module, _NO_LAYER):
            parameters = sum(p.numel() for p in module.parameters(recurse=False))
            layers.append(Layer(name, type(module).__name__, (width,), parameters, operations))
    return tuple(layers)


@contextmanager
def _temporary_eval(network: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which the modes, the buffers and the random state are put back."""
    modes = [(module, module.training) for module in network.modules()]
    buffers = [
        (module, name, buffer, buffer.clone())
        for module, _ in modes
        for name, buffer in module.named_buffers(recurse=False)
        if not nn.parameter.is_lazy(buffer)
    ]
    cards = {p.device for p in network.parameters() if p.is_cuda}
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    try:
        network.eval()
        torch.backends.mha.set_fastpath_enabled(False)  # the counter cannot see into that path
        with torch.random.fork_rng(devices=list(cards)):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)
        for module, training in modes:
            module.training = training
        for module, name, buffer, value in buffers:
            buffer.data.copy_(value)
            setattr(module, name, buffer)


def _first_example(inputs: tuple[Tensor, ...]) -> list[Tensor]:
    return [x[:1] if x.shape[:1] == inputs[0].shape[:1] and x.ndim else x for x in inputs]


def _shape(output: Any) -> tuple[int, ...]:
    if isinstance(output, Tensor):
        return tuple(output.shape[1:] if output.shape[:1] == (1,) else output.shape)
    parts = output.values() if isinstance(output, dict) else output
    if isinstance(output, dict | tuple | list):
        return next(filter(None, map(_shape, parts)), ())
    return ()


def _attention_flops(query: Size, key: Size, value: Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _recurrent_flops(x: Size, from_input: Size, from_state: Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x[:-1]) * (math.prod(from_input) + math.prod(from_state))


def _cudnn_recurrent_flops(x: Size, weights: list[Size], *_: Any, **__: Any) -> int:
    return 2 * math.prod(x[:-1]) * sum(math.prod(w) for w in weights if len(w) == 2)


# Fused kernels for which PyTorch's counter has no formula. It counts a multiply-add as two.
_UNCOUNTED = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    torch.ops.aten.mkldnn_rnn_layer: _recurrent_flops,
    torch.ops.aten._cudnn_rnn: _cudnn_recurrent_flops,
}
_NO_LAYER = (nn.Identity, nn.Sequential)
