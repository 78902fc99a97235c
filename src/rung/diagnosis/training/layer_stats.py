"""Statistics of the activations and gradients in each layer of any module.

Hooks see the modules that own parameters. A function mode sees the activation functions, so
``F.relu`` counts as much as ``nn.ReLU``. Each activation belongs to the layer that ran before it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rung.diagnosis.training.copies import gradients_of, network_of, total_loss, trainable
from rung.diagnosis.training.health import LayerHealth, finite
from rung.diagnosis.training.sample_batches import tensors_in

OFF_BELOW = {"relu": 0.0, "relu6": 0.0, "gelu": -4.0, "silu": -7.0, "mish": -7.0, "elu": -5.0}
FLAT_BEYOND = {"sigmoid": 4.36, "tanh": 2.18}  # where the slope is 5% of that at zero
CONVOLUTIONS = nn.modules.conv._ConvNd


def unit_axis(module: nn.Module, values: Tensor) -> int:
    """The axis of ``values`` that runs over a layer's units.

    Convolutions and their normalisations keep their units on axis 1, and the rest last.
    """
    spatial = CONVOLUTIONS | nn.modules.batchnorm._NormBase | nn.GroupNorm
    return 1 if isinstance(module, spatial) and values.ndim > 2 else -1


@dataclass(eq=False)
class LayerTotals:
    """One layer's running totals."""

    name: str
    module: nn.Module
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    operations: int = 0
    inputs: list[Tensor] = field(default_factory=list)  # kept only where they are the data
    activation: str | None = None
    alive: Tensor | None = None
    flat: list[float] = field(default_factory=list)
    hidden: bool = False  # whether another layer runs after its activation
    gradient: float | None = None
    weight_gradient: float | None = None

    @property
    def size(self) -> float:
        """The root mean square of its outputs."""
        return math.sqrt(self.squares / max(self.count, 1))

    @property
    def dead(self) -> float | None:
        return None if self.alive is None else 1 - float(self.alive.float().mean())

    @property
    def saturated(self) -> float | None:
        return sum(self.flat) / len(self.flat) if self.flat else None

    @property
    def has_weights(self) -> bool:
        return any(p.ndim >= 2 for p in self.module.parameters(recurse=False))

    def health(self, update: float | None) -> LayerHealth:
        mean = self.total / self.count if self.count else math.nan
        spread = math.sqrt(max(self.size * self.size - mean * mean, 0.0)) if self.count else None
        return LayerHealth(
            self.name,
            type(self.module).__name__,
            finite(mean),
            finite(spread),
            finite(self.gradient),
            finite(update),
            self.activation,
            self.dead,
            self.saturated,
        )


@dataclass(frozen=True, eq=False)
class LayerStats:
    """The loss, activations and gradients of a network on some batches.

    ``flows`` are in the order in which they ran. ``gradients`` are means over the batches.
    """

    loss: float
    flows: tuple[LayerTotals, ...]
    gradients: dict[str, Tensor]
    operations: float  # roughly, the multiply-adds of one batch's forward pass

    @property
    def weighted(self) -> list[LayerTotals]:
        return [flow for flow in self.flows if flow.count and flow.has_weights]

    def layers(self, updates: Mapping[str, float]) -> tuple[LayerHealth, ...]:
        return tuple(flow.health(updates.get(flow.name)) for flow in self.flows)


class _ActivationRecorder(TorchFunctionMode):
    """Adds each layer's outputs and activations to its totals, during a forward pass."""

    def __init__(self) -> None:
        super().__init__()
        self.ran: dict[str, LayerTotals] = {}
        self.last: LayerTotals | None = None
        self.learned = False  # whether a frozen or a normalising layer has touched the data

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").rstrip("_")
        if name == "hardtanh" and (kwargs or {}).get("min_val", args[1:2]) in (0, (0,)):
            name = "relu6"
        if self.last and args and (name in OFF_BELOW or name in FLAT_BEYOND):
            self.record_activation(self.last, name, args[0].detach())
        return func(*args, **(kwargs or {}))

    def record_activation(self, flow: LayerTotals, name: str, values: Tensor) -> None:
        if flow.activation not in (None, name) or values.ndim < 2 or not values.numel():
            return
        flow.activation = name
        if name in FLAT_BEYOND:
            flow.flat.append(float((values.abs() > FLAT_BEYOND[name]).float().mean()))
            return
        highest = values.movedim(unit_axis(flow.module, values), 0).flatten(1).amax(1)
        alive = ~(highest <= OFF_BELOW[name])
        if flow.alive is None or flow.alive.shape == alive.shape:
            flow.alive = alive if flow.alive is None else flow.alive | alive

    def record_output(self, flow: LayerTotals, module: nn.Module, args: Any, output: Any) -> None:
        if not (outputs := tensors_in(output)):
            return
        values = outputs[0].detach().double()
        if self.last:
            self.last.hidden = True
        given = args[0] if args and isinstance(args[0], Tensor) else None
        is_data = given is not None and not given.requires_grad and not self.learned
        if is_data and given is not None and given.is_floating_point() and given.ndim > 1:
            flow.inputs.append(given)
        self.learned |= not outputs[0].requires_grad
        flow.count += values.numel()
        flow.total += float(values.sum())
        flow.squares += float(values.square().sum())
        if values.ndim and not isinstance(module, nn.Embedding | nn.EmbeddingBag):
            positions = values.numel() // max(values.shape[unit_axis(module, values)], 1)
            weights = sum(p.numel() for p in module.parameters(recurse=False))
            flow.operations += positions * weights + 30 * values.numel()
        if isinstance(module, nn.RNN | nn.GRU) and module.mode != "RNN_RELU":
            self.record_activation(flow, "tanh", values.clamp(-1, 1).atanh())
        self.last = self.ran.setdefault(flow.name, flow)


def collect_layer_stats(objective: nn.Module, batches: Sequence[Any]) -> LayerStats:
    """Measure each layer's activations and gradients.

    It takes one pass forwards and backwards on each batch, in the objective's present mode.
    """
    network, recorder = network_of(objective), _ActivationRecorder()
    flows = {
        name: LayerTotals(name or "model", module)
        for name, module in network.named_modules()
        if next(module.parameters(recurse=False), None) is not None
    }
    hooks = [
        flow.module.register_forward_hook(partial(recorder.record_output, flow))
        for flow in flows.values()
        if not isinstance(flow.module, torch.jit.ScriptModule)
    ]
    parameters, mean = trainable(network), 0.0
    gradients: dict[str, Tensor] = {}
    try:
        for batch in batches:
            recorder.last, recorder.learned = None, False
            with recorder:
                loss = total_loss(objective, batch) / len(batches)
            mean += float(loss.detach())
            for name, gradient in gradients_of(loss, parameters).items():
                gradients[name] = gradient + gradients.get(name, 0)
    finally:
        for hook in hooks:
            hook.remove()
    for name, gradient in gradients.items():
        flow, norm = flows[name.rpartition(".")[0]], float(gradient.double().norm())
        flow.gradient = math.hypot(flow.gradient or 0.0, norm)
        if gradient.ndim >= 2:
            flow.weight_gradient = math.hypot(flow.weight_gradient or 0.0, norm)
    ordered = (*recorder.ran.values(), *(flow for flow in flows.values() if not flow.count))
    operations = sum(flow.operations for flow in ordered) / len(batches)
    return LayerStats(
        mean, ordered, gradients, operations + 10 * sum(map(torch.numel, parameters.values()))
    )


def update_ratios(network: nn.Module, steps: Mapping[str, float]) -> dict[str, float]:
    """From the norm of each parameter's step, each layer's step over its size."""
    moved: dict[str, float] = {}
    sizes: dict[str, float] = {}
    for name, parameter in network.named_parameters():
        if name in steps:
            layer = name.rpartition(".")[0] or "model"
            moved[layer] = math.hypot(moved.get(layer, 0.0), steps[name])
            sizes[layer] = math.hypot(sizes.get(layer, 0.0), float(parameter.detach().norm()))
    return {layer: moved[layer] / size for layer, size in sizes.items() if size}
