"""Penalties, clipping and the update rules of ``torch.optim``, with each member's own values.

Weight decay is decoupled for every rule (Loshchilov and Hutter, 2019).
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rung.engine.stacked.parameters import Parameters, per_member
from rung.nets.dense import per_layer
from rung.settings import Recipe


def rule_of(recipe: Recipe) -> str:
    """The name of the recipe's update rule. Adam and AdamW are one rule here."""
    return "adam" if recipe.optimizer == "adamw" else recipe.optimizer


def coefficients(recipe: Recipe, steps: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """``[steps, 3]``: the size of each step, its ε, and the factor by which weights shrink."""
    size, epsilon = rates, np.full(len(steps), recipe.epsilon)
    if rule_of(recipe) == "adam":  # Both corrections of bias fold into the step size and ε.
        root = np.sqrt(1 - recipe.beta2 ** (steps + 1.0))
        size, epsilon = rates * root / (1 - recipe.momentum ** (steps + 1.0)), epsilon * root
    return np.column_stack([size, epsilon, 1 - rates * recipe.weight_decay])


class StackedOptimiser:
    """One optimiser for k networks, each with its own hyperparameters.

    Whatever no member asks for is left out of the step.
    """

    def __init__(self, parameters: Parameters, recipes: Sequence[Recipe]) -> None:
        self.parameters, self.rule, device = parameters, rule_of(recipes[0]), parameters.flat.device
        self.mean, self.square = (torch.zeros_like(parameters.flat) for _ in range(2))
        self.beta1 = per_member((recipe.momentum for recipe in recipes), device)
        self.rest1 = per_member((1 - recipe.momentum for recipe in recipes), device)
        self.rest2 = per_member((1 - recipe.beta2 for recipe in recipes), device)
        self.l1, self.l2 = (_penalties(recipes, name, device) for name in ("l1", "l2"))
        self.decays = any(recipe.weight_decay for recipe in recipes)
        self.clips = any(recipe.clip_norm for recipe in recipes)
        self.clip_norm = per_member((recipe.clip_norm or math.inf for recipe in recipes), device)

    def step(self, gradient: Parameters, now: Tensor) -> None:
        """Update all members' parameters.

        ``now`` has this step's ``coefficients`` as ``[k, 3]``. The gradient is used up.
        """
        weights, direction = self.parameters.weights, gradient.flat
        size, epsilon, shrink = now.split(1, 1)
        for layer, strength in self.l1.items():
            gradient.weights[layer].addcmul_(weights[layer].sign(), strength)
        for layer, strength in self.l2.items():
            gradient.weights[layer].addcmul_(weights[layer], strength)
        if self.clips:
            norm = torch.linalg.vector_norm(direction, dim=1, keepdim=True)
            direction.mul_((self.clip_norm / (norm + 1e-6)).clamp_(max=1))
        if self.rule in ("rmsprop", "adam"):
            self.square.lerp_(direction * direction, self.rest2)
        if self.rule == "momentum":
            direction = self.mean.mul_(self.beta1).add_(direction)
        if self.rule == "adam":
            direction = self.mean.lerp_(direction, self.rest1)
        if self.rule in ("rmsprop", "adam"):
            direction = direction / self.square.sqrt().add_(epsilon)
        if self.decays:
            self.parameters.all_weights.mul_(shrink)
        self.parameters.flat.addcmul_(direction, size, value=-1)


def _penalties(recipes: Sequence[Recipe], setting: str, device: torch.device) -> dict[int, Tensor]:
    """Each member's λ as ``[k, 1, 1]``, for the layers where any has one."""
    layers = enumerate(zip(*(per_layer(recipe, setting) for recipe in recipes), strict=True))
    return {layer: per_member(values, device)[..., None] for layer, values in layers if any(values)}
