"""Each member's weighted loss, and its gradient. Binary heads go together, and so do numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from rung.core.records import Head
from rung.settings import Recipe

Smoothing = Tensor | None
Rule = Callable[[Tensor, Tensor, Smoothing], tuple[Tensor, Tensor]]
"""From outputs and targets to a loss for each target, and a derivative for each output."""


def cross_entropy(
    classes: Tensor, z: Tensor, target: Tensor, smoothing: Smoothing
) -> tuple[Tensor, Tensor]:
    """Softmax cross-entropy with label smoothing, and its gradient."""
    logs, labels = z.log_softmax(2), (target == classes).float()
    if smoothing is not None:
        labels = torch.addcmul(smoothing / len(classes), labels, 1 - smoothing)
    return (labels * logs).sum(2, keepdim=True).neg_(), logs.exp_().sub_(labels)


def binary_cross_entropy(z: Tensor, target: Tensor, smoothing: Smoothing) -> tuple[Tensor, Tensor]:
    """Binary cross-entropy on logits with label smoothing, and its gradient."""
    label = target if smoothing is None else torch.addcmul(smoothing / 2, target, 1 - smoothing)
    return functional.softplus(z) - z * label, z.sigmoid() - label


def distance(recipe: Recipe, z: Tensor, target: Tensor, _: Smoothing) -> tuple[Tensor, Tensor]:
    """The recipe's regression loss (MAE, smooth L1 or MSE), and its gradient."""
    error = z - target
    if recipe.loss == "mae":
        return error.abs(), error.sign()
    if recipe.loss == "smooth_l1":
        slope = (error / recipe.smooth_l1_beta).clamp_(-1, 1)
        return slope * (error - slope * (recipe.smooth_l1_beta / 2)), slope
    return error * error, 2 * error


class Losses:
    """The loss of all heads, for each member.

    ``groups`` has each rule with its columns among the targets, and among the outputs.
    """

    def __init__(self, heads: Sequence[Head], recipe: Recipe, device: torch.device) -> None:
        whole = partial(torch.tensor, dtype=torch.long, device=device)
        starts = list(accumulate((head.width for head in heads), initial=0))
        self.groups: list[tuple[Rule, Tensor, Tensor]] = []
        for index, head in enumerate(heads):
            if head.kind == "multiclass":
                classes = torch.arange(head.width, device=device)
                rule = partial(cross_entropy, classes.float())
                self.groups.append((rule, whole([index]), starts[index] + classes))
        rules: dict[str, Rule] = {
            "binary": binary_cross_entropy,
            "regression": partial(distance, recipe),
        }
        for kind, shared in rules.items():
            if columns := [index for index, head in enumerate(heads) if head.kind == kind]:
                self.groups.append((shared, whole(columns), whole([starts[i] for i in columns])))

    def __call__(
        self, outputs: Tensor, targets: Tensor, weights: Tensor, smoothing: Smoothing = None
    ) -> tuple[Tensor, Tensor]:
        """Σ weight·loss as ``[k]``, and its gradient. ``smoothing`` is ``[k, 1, 1]``."""
        if len(self.groups) == 1:
            return _weighted(self.groups[0][0], outputs, targets, weights, smoothing)
        totals, delta = [], torch.empty_like(outputs)
        for rule, columns, places in self.groups:
            labels = targets.index_select(2, columns), weights.index_select(2, columns)
            total, part = _weighted(rule, outputs.index_select(2, places), *labels, smoothing)
            totals.append(total)
            delta.index_copy_(2, places, part)
        return torch.stack(totals).sum(0), delta


def _weighted(
    rule: Rule, outputs: Tensor, targets: Tensor, weights: Tensor, smoothing: Smoothing
) -> tuple[Tensor, Tensor]:
    losses, slopes = rule(outputs, targets, smoothing)
    return losses.mul_(weights).sum((1, 2)), slopes.mul_(weights)
