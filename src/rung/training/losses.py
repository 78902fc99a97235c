"""The loss of a network's output on several targets at once: Σ weight·loss / (rows · heads).

Label smoothing follows Szegedy et al. (2016), and smooth L1 follows Girshick (2015).
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.core.errors import RungError, listing
from rung.core.records import Head
from rung.settings import Recipe

SUITS = {
    "cross_entropy": {"binary", "multiclass"},
    "binary_cross_entropy": {"binary"},
    "mse": {"regression"},
    "mae": {"regression"},
    "smooth_l1": {"regression"},
}


class HeadLoss(nn.Module):
    """The weighted loss of all heads: cross-entropy, or a regression loss.

    All binary heads take one call, and so do all regression heads.
    """

    binary: Tensor
    regression: Tensor

    def __init__(self, heads: Sequence[Head], recipe: Recipe) -> None:
        super().__init__()
        self.kinds = {head.kind for head in heads}
        if recipe.loss != "auto" and not SUITS[recipe.loss] & self.kinds:
            raise RungError(
                f"The loss {recipe.loss!r} does not suit the {' and '.join(sorted(self.kinds))} "
                f"target {listing(head.name for head in heads)}. Try --set loss=auto."
            )
        self.distance, self.beta = recipe.loss, recipe.smooth_l1_beta
        *starts, self.width = accumulate((head.width for head in heads), initial=0)
        self.multiclass = [
            (column, slice(starts[column], starts[column] + head.width))
            for column, head in enumerate(heads)
            if head.kind == "multiclass"
        ]
        for kind in ("binary", "regression"):
            pairs = [(i, starts[i]) for i, head in enumerate(heads) if head.kind == kind]
            places = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T  # targets; outputs
            self.register_buffer(kind, places, persistent=False)

    def forward(
        self, outputs: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0
    ) -> Tensor:
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        sums = []
        for column, span in self.multiclass:
            logits = outputs if outputs.shape[1] == span.stop - span.start else outputs[:, span]
            losses = functional.cross_entropy(
                logits, targets[:, column].long(), reduction="none", label_smoothing=smoothing
            )
            sums.append((losses * weights[:, column]).sum())
        if "binary" in self.kinds:
            columns, places = self.binary
            truth = targets[:, columns].to(outputs.dtype) * (1 - smoothing) + smoothing / 2
            losses = functional.binary_cross_entropy_with_logits(
                outputs[:, places], truth, reduction="none"
            )
            sums.append((losses * weights[:, columns]).sum())
        if "regression" in self.kinds:
            columns, places = self.regression
            losses = self._distances(outputs[:, places], targets[:, columns].to(outputs.dtype))
            sums.append((losses * weights[:, columns]).sum())
        return sum(sums[1:], sums[0]) / targets.numel()

    def _distances(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.distance == "mae":
            return functional.l1_loss(outputs, targets, reduction="none")
        if self.distance == "smooth_l1":
            return functional.smooth_l1_loss(outputs, targets, reduction="none", beta=self.beta)
        return functional.mse_loss(outputs, targets, reduction="none")
