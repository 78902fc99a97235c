"""In eval mode, an example's output should depend on that example alone.

Two calls under different seeds show a draw that is still on. Swapping half of a batch for other
examples shows whether the rest see them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as trees

from rung.core.records import Finding
from rung.diagnosis.training.copies import copy_module, device_of
from rung.diagnosis.training.model_caller import ModelWithLoss, main_output
from rung.diagnosis.training.sample_batches import size_of, tensors_in
from rung.training.rng import seeded

CLEAR = 0.01  # of the outputs' spread, far above what rounding moves them by
_MIN_SPREAD = 0.01  # of their size


@torch.no_grad()
def eval_mode_faults(objective: ModelWithLoss, batch: Any) -> list[Finding]:
    """Find dropout that stays on in eval mode, and outputs that depend on the rest of the batch."""
    model = copy_module(objective)[0].eval()
    first = _output(model, batch)
    # A model that keeps a state between calls would seem to have both faults.
    if _relative_change(first, _output(model, batch)) > CLEAR:
        return []
    noise = _relative_change(first, _output(model, batch, seed=1))
    try:
        leak = _leak(model, batch)
    except (AssertionError, IndexError, RuntimeError, ValueError):
        leak = 0.0  # It takes only batches of its own making, such as those sorted by length.
    findings = [_randomness_finding(noise)] if noise > CLEAR else []
    return [*findings, _mixing_finding(leak, model)] if leak > CLEAR else findings


def _output(model: ModelWithLoss, batch: Any, seed: int = 0) -> Tensor:
    with seeded(seed, device_of(model)):
        return main_output(model.answer(batch)[0]).float()


def _relative_change(first: Tensor, other: Tensor, rows: slice = slice(None)) -> float:
    """The largest change in ``rows``, over the outputs' spread from one example to another."""
    if other.shape != first.shape or not first.ndim or not first.numel():
        return 0.0
    spread = float(max(first.std(0, correction=0).mean(), _MIN_SPREAD * first.abs().mean()))
    return float((other[rows] - first[rows]).abs().max()) / spread if spread > 0 else 0.0


def _leak(model: ModelWithLoss, batch: Any) -> float:
    """How far an example's output moves when the other half of its batch changes.

    It is 0 where the first axis may be time or a graph's nodes, or the output compares examples.
    """
    count, tensors = size_of(batch), tensors_in(batch)
    per_step = tensors[-1].ndim > 1 and tensors[0].shape[:2] == tensors[-1].shape[:2]
    if count < 5 or per_step or any(tensor.shape[:1] != (count,) for tensor in tensors):
        return 0.0
    # With one example fewer, an axis that is as long as the batch by chance shows itself.
    batch, count = trees.tree_map_only(Tensor, lambda t: t[:-1], batch), count - 1
    if (first := _output(model, batch)).shape[:1] != (count,) or first.shape[1:2] == (count,):
        return 0.0
    ends = slice(None, count // 2), slice(-(count // 2), None)
    return max(
        _relative_change(first, _output(model, _repeat_half(batch, kept, lost)), kept)
        for kept, lost in (ends, ends[::-1])
    )


def _repeat_half(batch: Any, kept: slice, lost: slice) -> Any:
    def repeat(tensor: Tensor) -> Tensor:
        twin = tensor.clone()
        twin[lost] = tensor[kept]
        return twin

    return trees.tree_map_only(Tensor, repeat, batch)


def _randomness_finding(noise: float) -> Finding:
    message = (
        "The model still draws at random in eval mode, as in training: two calls on one batch "
        f"differ by up to {noise:.0%} of the outputs' spread."
    )
    advice = "Unless it should sample, give F.dropout training=self.training, or use nn.Dropout."
    return Finding("mismatch", "warning", "eval mode", message, advice)


def _mixing_finding(leak: float, model: nn.Module) -> Finding:
    message = (
        "In eval mode, an example's output depends on the others in its batch: it moves by up to "
        f"{leak:.0%} of the outputs' spread when half of them change."
    )
    norms = (m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    if any(norm.running_mean is None or norm.training for norm in norms):
        advice = "Let batch norm use running statistics there, with track_running_stats=True."
        return Finding("leakage", "warning", "batch", message, advice)
    advice = (
        "Look for a missing batch_first=True, a softmax or a mean over axis 0, or a view in place "
        "of a transpose."
    )
    return Finding("leakage", "problem", "batch", message, advice)
