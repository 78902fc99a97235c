"""Whether the model's output is what its loss takes it to be."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rung.core.records import Finding
from rung.diagnosis.training.model_caller import ModelWithLoss, main_output
from rung.diagnosis.training.sample_batches import tensors_in
from rung.diagnosis.training.terms import LossTerm, term_of

RANGES = {
    "Softmax": (0.0, 1.0),
    "Sigmoid": (0.0, 1.0),
    "Tanh": (-1.0, 1.0),
    "Relu": (0.0, torch.inf),
    "Softplus": (0.0, torch.inf),
    "LogSoftmax": (-torch.inf, 0.0),
}
RESHAPES = (
    *("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Transpose", "T", "Permute"),
    *("Select", "Slice", "Index", "Clone", "Alias", "ToCopy", "Expand"),
)
OUT_OF_REACH = 0.05


def _mismatch(message: str, advice: str) -> list[Finding]:
    return [Finding("loss-mismatch", "problem", "loss", message, advice)]


def mismatches(objective: ModelWithLoss, batches: Sequence[Any]) -> list[Finding]:
    """Find outputs or targets that do not suit the loss, such as a softmax before cross-entropy."""
    answers = [objective.answer(batch) for batch in batches]
    output, rest = answers[0]
    if objective.caller.adapter in ("reshaped", "squashed"):
        return _refusal_findings(objective, main_output(output), rest[0])
    terms = [term for answer in answers if (term := term_of(objective, *answer))]
    if not terms:
        return []
    term, targets = terms[0], torch.cat([term.target.detach().flatten() for term in terms])
    last = last_function(term.input)
    if last == "Softmax" and term.input.shape[1:] in ((), (1,)) and term.input.min() == 1:
        other = "Put a Sigmoid in place of" if term.family == "probability" else "Remove"
        return _mismatch("A softmax over 1 output is always 1.", f"{other} the last Softmax.")
    if term.family == "number":
        copies_input = any(term.target.shape == t.shape for t in tensors_in(batches[0])[:-1])
        own_input = len(tensors_in(batches[0])) == 1 or (copies_input and term.target.ndim > 1)
        spread = next(filter(None, (_broadcast(objective, *answer) for answer in answers)), [])
        on_classes = not own_input and bool(term.function or _is_square(objective, output, rest))
        return spread + _for_numbers(term, last, targets.float(), on_classes)
    if term.family == "log-probabilities":
        return _for_log_probabilities(term, last, main_output(output))
    if term.family != "logits" and not (targets.min() >= 0 and targets.max() <= 1):
        return _mismatch(
            f"{term.function} needs targets from 0 to 1, but they run from {targets.min():g} to "
            f"{targets.max():g}.",
            "Code the two classes as 0 and 1.",
        )
    return _for_logits(term, last) if term.function and term.family != "probability" else []


def last_function(values: Tensor) -> str | None:
    """The bounding function that made these values, if any, looking through changes of shape."""
    node = values.grad_fn
    while node is not None:
        name = node.name().partition("Backward")[0]
        if name not in RESHAPES:
            if name in RANGES:
                return name
            break
        node = node.next_functions[0][0]
    if values.ndim > 1 and values.shape[1] > 1 and values.min() >= 0:
        sums = values.detach().sum(1)
        return "Softmax" if torch.allclose(sums, torch.ones_like(sums), atol=1e-4) else None
    return None


def _span(values: Tensor) -> str:
    return f"from {values.detach().min():.3g} to {values.detach().max():.3g}"


def _refusal_findings(objective: ModelWithLoss, output: Tensor, target: Tensor) -> list[Finding]:
    said = objective.caller.refusal.rstrip(".")
    if objective.caller.adapter == "squashed":
        return _mismatch(
            f"The loss needs probabilities, but the outputs run {_span(output)}: {said}.",
            "Use nn.BCEWithLogitsLoss.",
        )
    return _mismatch(
        f"The loss refuses an output of shape {tuple(output.shape)} against targets of shape "
        f"{tuple(target.shape)}: {said}.",
        "Give them one shape, as with output.reshape(target.shape).",
    )


def _broadcast(objective: ModelWithLoss, output: Any, rest: tuple[Any, ...]) -> list[Finding]:
    """Answer every example alike. A loss that pairs them up pulls each towards its own target."""
    if not (isinstance(output, Tensor) and rest and isinstance(target := rest[0], Tensor)):
        return []
    if target.numel() != output.numel() or target.min() == target.max():
        return []
    level = torch.full_like(output, float(target.float().mean())).requires_grad_()
    if not (loss := objective.score(level, rest)).requires_grad:
        return []
    (pull,) = torch.autograd.grad(loss, level, materialize_grads=True)
    # At the mean the pulls of a broadcast square cancel, so they are compared on the loss's scale.
    typical = float(loss.detach().abs()) / float(target.float().std()) / output.numel()
    term = term_of(objective, output, rest)
    if term is None or term.input.shape == term.target.shape:
        return []
    if not float(pull.max() - pull.min()) < 1e-4 * typical:
        return []
    return _mismatch(
        f"An output of shape {tuple(term.input.shape)} meets targets of shape "
        f"{tuple(term.target.shape)}, so the loss compares each of {output.numel()} outputs with "
        "every target, and the model can only learn their mean.",
        "Give them one shape, as with output.reshape(target.shape).",
    )


@torch.no_grad()
def _is_square(objective: ModelWithLoss, output: Any, rest: tuple[Any, ...]) -> bool:
    """Whether a loss that is written by hand grows fourfold when the miss doubles."""
    if not (isinstance(output, Tensor) and isinstance(rest[0], Tensor)):
        return False
    truth = rest[0].reshape_as(output).to(output)
    near, far = (float(objective.score((truth - miss).abs(), rest)) for miss in (0.4, 0.8))
    return abs(far - 4 * near) < 0.01 * far


def _for_logits(term: LossTerm, last: str | None) -> list[Finding]:
    if term.family == "logits" and term.input.shape[1] == 1:
        return _mismatch(
            "cross_entropy takes a softmax over 1 output, so the loss is always 0.",
            "Use nn.BCEWithLogitsLoss, or one output for each class.",
        )
    if last in (None, "Softplus") or (last == "LogSoftmax" and term.family == "logits"):
        return []
    effect = (
        "an output that falls below zero gets no gradient"
        if last == "Relu"
        else "the model can never be sure of an answer, and its gradients are weak"
    )
    return _mismatch(
        f"{term.function} takes raw logits, but the model ends in {last} (its outputs run "
        f"{_span(term.input)}), so {effect}.",
        f"Remove the last {last} from the model.",
    )


def _for_log_probabilities(term: LossTerm, last: str | None, output: Tensor) -> list[Finding]:
    sums = term.input.detach().float().exp().sum(1)
    # A focal loss hands nll_loss something of its own making, and is right to.
    unchanged = torch.allclose(term.input.abs().sum().to(output), output.abs().sum(), rtol=1e-4)
    if not (unchanged or last) or float((sums - 1).abs().max()) < 0.02:
        return []
    return _mismatch(
        "nll_loss takes log-probabilities, whose exponentials add up to 1 over the classes, but "
        f"these add up to values {_span(sums)}.",
        "End the model in log_softmax over the classes, or give raw logits to nn.CrossEntropyLoss.",
    )


def _for_numbers(
    term: LossTerm, last: str | None, targets: Tensor, distance: bool
) -> list[Finding]:
    if last is None:
        return []
    low, high = RANGES[last]
    slack = 0.01 * float(targets.std())
    beyond = float(((targets < low - slack) | (targets > high + slack)).float().mean())
    if beyond >= OUT_OF_REACH:
        return _mismatch(
            f"The model ends in {last}, which cannot reach {beyond:.0%} of the targets: they run "
            f"{_span(targets)}.",
            f"Remove the last {last} from the model.",
        )
    classes = bool(((targets == 0) | (targets == 1)).all())
    if classes and distance and last in ("Sigmoid", "Softmax"):
        better = "nn.BCEWithLogitsLoss" if last == "Sigmoid" else "nn.CrossEntropyLoss"
        return _mismatch(
            f"The targets are all 0 or 1, but the loss is a distance behind a {last}. An answer "
            "that is 99% sure and wrong gets 1% of the gradient that cross-entropy would give it.",
            f"Remove the last {last}, and use {better}.",
        )
    return []
