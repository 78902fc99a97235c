"""From gradients to new weights: penalties, clipping, decay, and one of PyTorch's update rules.

Weight decay is decoupled from the gradient under every rule (Loshchilov and Hutter 2019).
Clipping by the global norm follows Pascanu et al. (2013).
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.settings import Recipe
from rung.training.muon import Muon, hidden_matrices
from rung.training.weights import named_weights, weight_layers


class Optimiser:
    """Updates the trainable parameters of a module, which is already on its device.

    ``dtype`` is the type in which the module multiplies. On CUDA the rate is a tensor, which a
    graph reads anew at each replay.
    """

    def __init__(
        self, module: nn.Module, recipe: Recipe, scaler: torch.amp.GradScaler, dtype: torch.dtype
    ) -> None:
        self.recipe, self.scaler = recipe, scaler
        self.parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if not self.parameters:
            raise RungError("The network has nothing to learn: no parameter has requires_grad set.")
        self.weights = list(named_weights(module).values())
        self.l1 = _penalties(module, "l1", recipe.l1)
        self.l2 = _penalties(module, "l2", recipe.l2)
        self.sparse = [layer for layer in module.modules() if getattr(layer, "sparse", 0) is True]
        parameters = list(self.parameters.values())
        self.rule = _rule(recipe, module, parameters, self.weights, dtype)
        self.rate: Any = (
            parameters[0].new_zeros((), dtype=torch.float32) if _cuda(parameters) else 0.0
        )
        # Steps before the capture are meant to be eager, so PyTorch's warning of them is not due.
        self.rule._warned_capturable_if_run_uncaptured = True

    @property
    def capturable(self) -> bool:
        """Whether a step can be part of a CUDA graph.

        Unless a fused kernel skips a step of overflowed gradients, the host has to decide.
        """
        skips_itself = getattr(self.rule, "_step_supports_amp_scaling", False)
        return skips_itself or not self.scaler.is_enabled()

    def set_rate(self, rate: float) -> None:
        self.rate = self.rate.fill_(rate) if torch.is_tensor(self.rate) else rate
        for group in self.rule.param_groups:
            group["lr"] = self.rate

    def clear(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients that have gathered, and clear them."""
        recipe = self.recipe
        for parameter in (p for layer in self.sparse for p in layer.parameters()):
            if parameter.grad is not None:
                parameter.grad = parameter.grad.to_dense()
        if self.l1 or self.l2 or recipe.clip_norm or recipe.optimizer == "muon":
            self.scaler.unscale_(self.rule)
        for strength, layer in self.l1:
            if used := _used(layer):
                torch._foreach_add_(_gradients(used), torch._foreach_sign(used), alpha=strength)
        for strength, layer in self.l2:
            if used := _used(layer):
                torch._foreach_add_(_gradients(used), used, alpha=strength)
        if recipe.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters.values(), recipe.clip_norm)
        decays_itself = isinstance(self.rule, torch.optim.AdamW)
        if recipe.weight_decay and not decays_itself and (used := _used(self.weights)):
            torch._foreach_mul_(used, 1 - self.rate * recipe.weight_decay)
        self.scaler.step(self.rule)
        self.scaler.update()
        self.clear()

    def state(self) -> dict[str, Tensor]:
        """The rule's memory, such as Adam's moments, as ``parameter/slot``."""
        return {
            f"{name}/{slot}": value
            for name, parameter in self.parameters.items()
            for slot, value in self.rule.state.get(parameter, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load what ``state`` gave. Parameters that no longer train are passed over."""
        for key, value in state.items():
            name, slot = key.rsplit("/", 1)
            if (parameter := self.parameters.get(name)) is None:
                continue
            if slot == "step":
                on_device = parameter.is_cuda or self.rule.defaults.get("fused")
                kept = value.to(parameter.device if on_device else "cpu")
            else:
                # A fused kernel walks raw memory, so a moment needs its parameter's strides.
                kept = torch.empty_like(parameter).copy_(value)
            self.rule.state[parameter][slot] = kept


def _cuda(parameters: list[nn.Parameter]) -> bool:
    return parameters[0].is_cuda


def _rule(
    recipe: Recipe,
    module: nn.Module,
    parameters: list[nn.Parameter],
    weights: list[nn.Parameter],
    dtype: torch.dtype,
) -> torch.optim.Optimizer:
    # Fused kernels serve real numbers that lie in memory without gaps.
    fused = all(
        p.is_floating_point() and torch.empty_like(p, device="meta").stride() == p.stride()
        for p in parameters
    )
    match recipe.optimizer:
        case "sgd":
            return torch.optim.SGD(parameters, fused=fused)
        case "momentum":
            rule = torch.optim.SGD(parameters, momentum=recipe.momentum, fused=fused)
            # The fused kernel cannot start the velocity of a parameter that joins in late.
            for parameter in parameters:
                rule.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
            return rule
        case "rmsprop":
            return torch.optim.RMSprop(
                parameters,
                alpha=recipe.beta2,
                eps=recipe.epsilon,
                foreach=True,
                capturable=_cuda(parameters),
            )
        case "adam" | "adamw" | "muon":
            decayed = set(weights if recipe.weight_decay else ())
            groups: list[dict[str, Any]] = [
                {"params": [p for p in parameters if p in decayed]},
                {"params": [p for p in parameters if p not in decayed], "weight_decay": 0.0},
            ]
            adam: Any = torch.optim.AdamW
            if recipe.optimizer == "muon":
                narrow = _cuda(parameters) and dtype == torch.bfloat16
                adam = partial(Muon, matrices=hidden_matrices(module), bfloat16=narrow)
            return adam(
                [group for group in groups if group["params"]],
                betas=(float(recipe.momentum), float(recipe.beta2)),
                eps=recipe.epsilon,
                weight_decay=recipe.weight_decay,
                fused=fused,
                capturable=_cuda(parameters),
            )


def _penalties(
    module: nn.Module, setting: str, strengths: float | tuple[float, ...]
) -> list[tuple[float, list[nn.Parameter]]]:
    """Each λ above zero, with the weights that it applies to."""
    if not isinstance(strengths, tuple):
        return [(strengths, list(named_weights(module).values()))] if strengths else []
    layers = weight_layers(module)
    if len(strengths) != len(layers):
        raise RungError(
            f"The setting {setting!r} lists {len(strengths)} values, but the network has "
            f"{len(layers)} weight layers to train. Give one value, or one for each layer."
        )
    return [pair for pair in zip(strengths, layers, strict=True) if pair[0]]


def _used(weights: list[nn.Parameter]) -> list[Tensor]:
    """The weights that took part in this step. As in PyTorch's rules, the others rest."""
    return [weight for weight in weights if weight.grad is not None]


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]
