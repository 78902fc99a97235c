"""Whether each parameter gets its true gradient, and an optimiser that acts on it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.autograd.function import BackwardCFunction

from rung.core.errors import RungError, listing
from rung.core.records import Finding, Severity
from rung.diagnosis.training.copies import graph_of, network_of, total_loss, trainable
from rung.diagnosis.training.gradients import FiniteDifferences
from rung.diagnosis.training.layer_stats import LayerStats
from rung.training.rng import seeded


def _finding(severity: Severity, names: Sequence[str], message: str, advice: str = "") -> Finding:
    return Finding("frozen-parameters", severity, names[0], message, advice)


def frozen_parameters(
    objective: nn.Module, optimizer: torch.optim.Optimizer | None, stats: LayerStats, batch: Any
) -> list[Finding]:
    """Report parameters that never train: frozen, detached, unregistered or not optimised."""
    parameters = trainable(network_of(objective))
    if not parameters:
        message = "No parameter has requires_grad set, so training changes nothing."
        return [_finding("problem", ["model"], message, "Call model.requires_grad_(True).")]
    groups = optimizer.param_groups if optimizer else []
    held = {id(parameter) for group in groups for parameter in group["params"]}
    stepped = {name for name, p in parameters.items() if optimizer is None or id(p) in held}
    findings = _unregistered_layers(objective, batch, held)

    cut = [name for name in parameters if name not in stats.gradients]
    used = [name for name in cut if _matters(objective, name, batch)]
    if detached := [name for name in used if name in stepped]:
        message = (
            f"The loss depends on {listing(detached)}, but backpropagation reaches only "
            f"{len(stats.gradients)} of the model's {len(parameters)} trainable tensors."
        )
        advice = "Remove the .detach(), .data or torch.no_grad() that follows them in forward."
        findings.append(_finding("problem", detached, message, advice))
    if missing := [name for name in stats.gradients if name not in stepped]:
        advice = "Build the optimiser from model.parameters(), once the model has all its layers."
        message = f"The optimiser holds none of the model's {len(parameters)} trainable tensors."
        if stepped:
            message = (
                f"{len(missing)} of {len(parameters)} trainable tensors get a gradient but are "
                f"not in the optimiser: {listing(missing)}."
            )
            advice += " To freeze them on purpose, set requires_grad to False."
        findings.append(_finding("problem", missing, message, advice))
    if unused := [name for name in cut if name not in used]:
        message = f"The loss does not depend on {listing(unused)}, so they never change."
        findings.append(_finding("note", unused, message, "Check that forward should skip them."))
    return findings + _frozen_layers(objective, stats)


@torch.no_grad()
def _matters(objective: nn.Module, name: str, batch: Any) -> bool:
    parameter = trainable(network_of(objective))[name]
    kept, losses = parameter.clone(), []
    for value in (kept + torch.randn_like(kept), kept):
        parameter.copy_(value)
        with seeded(0, str(kept.device)):
            losses.append(float(total_loss(objective, batch)))
    return not math.isclose(*losses, rel_tol=1e-6)


def _unregistered_layers(objective: nn.Module, batch: Any, held: set[int]) -> list[Finding]:
    """Layers in a plain list are no part of ``model.parameters()``."""
    known = held | set(map(id, objective.parameters()))
    lost = [
        f"{path}.{attribute}".lstrip(".")
        for path, module in network_of(objective).named_modules()
        for attribute, value in vars(module).items()
        if isinstance(value, list | tuple | dict) and not attribute.startswith("_")
        for layer in (value.values() if isinstance(value, dict) else value)
        if isinstance(layer, nn.Module)
        if any(p.requires_grad and id(p) not in known for p in layer.parameters())
    ]
    if not lost:
        return []
    leaves = (getattr(node, "variable", None) for node in graph_of(total_loss(objective, batch)))
    if not (count := sum(leaf is not None and id(leaf) not in known for leaf in leaves)):
        return []
    message = (
        f"{count} tensors in {listing(dict.fromkeys(lost))} get a gradient, but are not among "
        "model.parameters(), so they are neither trained nor saved."
    )
    return [_finding("problem", lost, message, "Keep layers in nn.ModuleList or nn.ModuleDict.")]


def _frozen_layers(objective: nn.Module, stats: LayerStats) -> list[Finding]:
    """A frozen backbone is a choice. A frozen last layer seldom is."""
    named = dict(network_of(objective).named_parameters())
    if not (frozen := [name for name, p in named.items() if not p.requires_grad]):
        return []
    share = sum(named[name].numel() for name in frozen) / sum(p.numel() for p in named.values())
    last = stats.weighted[-1].module.parameters(recurse=False) if stats.weighted else ()
    head = any(not parameter.requires_grad for parameter in last)
    message = (
        f"requires_grad is off for {share:.0%} of the weights"
        f"{', the last layer among them' if head else ''}: {listing(frozen)}."
    )
    advice = "If they should learn, set requires_grad to True."
    return [_finding("warning" if head else "note", frozen, message, advice)]


def custom_nodes(graph: set[Any]) -> list[str]:
    """The backward functions that someone has written in Python."""
    return sorted({type(node).__name__ for node in graph if isinstance(node, BackwardCFunction)})


def wrong_gradient(objective: nn.Module, stats: LayerStats, batch: Any) -> list[Finding]:
    """Report gradients that disagree with finite differences.

    All the parameters are checked at once, and one by one only if that fails.
    """
    if not stats.gradients:
        return []
    try:
        differences = FiniteDifferences(objective, batch)
    except RungError as error:
        return [Finding("input", "note", "gradient", f"The gradient was not checked. {error}")]
    if differences.overall(2).error < 1e-5:
        return []
    checks = differences.check("projection", 2).parameters
    wrong = [c for c in checks if c.grade == "wrong" and c.name in stats.gradients]
    if not wrong:
        return []
    order = {flow.name: place for place, flow in enumerate(stats.flows)}
    last = max(wrong, key=lambda check: order[check.name.rpartition(".")[0] or "model"])
    custom = custom_nodes(graph_of(total_loss(objective, batch)))
    message = (
        f"Backpropagation and two-sided differences disagree in {len(wrong)} of {len(checks)} "
        f"tensors. The last to run is {last.name!r}, with a relative error of {last.error:.2g} "
        "where a right gradient has under 1e-07."
    )
    if all(check.numeric == 0 for check in wrong):
        message += " The loss is flat in them, as it is behind a straight-through estimator."
        return [Finding("wrong-gradient", "note", last.name, message)]
    suspect = listing(custom) if custom else "any hook or .detach() after that layer"
    advice = f"Check {suspect}, then confirm with rung.gradcheck(model, loss, batch)."
    # Stopping a part of the gradient is a common design, and one that leaves no custom node.
    hooked = any(p._backward_hooks for p in network_of(objective).parameters()) or any(
        layer._backward_hooks for layer in network_of(objective).modules()
    )
    severity: Severity = "problem" if custom or hooked else "warning"
    return [Finding("wrong-gradient", severity, last.name, message, advice)]
