"""The diagnosis of anyone's PyTorch model, from experiments on a copy."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.diagnosis.ladder import Ladder, Measured, compute_ladder
from rung.diagnosis.training import scales
from rung.diagnosis.training.causes import rank_causes
from rung.diagnosis.training.copies import copy_module, device_of, isolated
from rung.diagnosis.training.eval_mode import eval_mode_faults
from rung.diagnosis.training.health import Diagnosis, finite
from rung.diagnosis.training.model_caller import ModelWithLoss, checked_module, pair_with_loss
from rung.diagnosis.training.model_checks import start_checks
from rung.diagnosis.training.probes import one_batch_loss
from rung.diagnosis.training.sample_batches import size_of, steps_per_epoch, take
from rung.diagnosis.training.terms import measure_terms
from rung.metrics import Metric


def diagnose_model(
    model: nn.Module,
    *,
    loss: Callable[..., Any],
    train: Any,
    dev: Any = None,
    optimizer: Optimizer | None = None,
    human_error: float | None = None,
    seed: int = 0,
) -> Diagnosis:
    """Find what is wrong with training ``model`` on ``loss(model(inputs), targets)``.

    The model, the optimiser, the loaders' generators and the global random state are left as they
    were. An iterator that can be read only once loses the batches that are taken from it.
    """
    device = device_of(checked_module(model))
    if not isinstance(optimizer, Optimizer | None):
        raise RungError(
            f"optimizer must be a torch.optim.Optimizer or None, not a {type(optimizer).__name__}."
        )
    with isolated(seed, device):
        sets = {"train": take(train, "train", device)}
        if dev is not None:
            sets["dev"] = take(dev, "dev", device)
        batches = _for_training(sets["train"])
        objective, optimizer = pair_with_loss(model, loss, batches[0], optimizer)
        metric, ladder = _ladder(model, objective, sets, human_error, seed)
        checks = start_checks(objective, optimizer, batches, steps_per_epoch(train, batches))
        updates = checks.updates()
        findings = checks.findings()
        sound = not any(finding.severity == "problem" for finding in findings)
        by_heart = one_batch_loss(objective, batches[0], checks.probe.steps) if sound else None
        gaps = checks.gaps(ladder, by_heart, sound)
        harmful = any(finding.kind == "variance" for finding in gaps)
        if dev is not None and (shifted := scales.other_scale(batches, sets["dev"], harmful)):
            gaps = [*shifted, *(finding for finding in gaps if finding.kind != "variance")]
        if all(f.kind != "loss-mismatch" for f in findings):  # as is a softmax over axis 0
            findings += eval_mode_faults(objective, batches[0])
        findings += gaps + _output_choice_note(objective)
    return Diagnosis(
        rank_causes(findings),
        ladder.rungs,
        checks.seen.layers(updates),
        metric,
        finite(checks.seen.loss),
        checks.chance,
        finite(by_heart),
    )


def _output_choice_note(objective: ModelWithLoss) -> list[Finding]:
    if (place := objective.caller.output) is None:
        return []
    message = (
        f"The model gives several tensors and the loss takes one. It got the one at [{place}]."
    )
    return [Finding("input", "note", "output", message, "To choose, index the output in the loss.")]


def _for_training(batches: list[Any]) -> list[Any]:
    """In random order, without a last batch so small that batch norm would refuse it."""
    least = min(size_of(batches[0]), 4)
    return [batches[i] for i in torch.randperm(len(batches)) if size_of(batches[i]) >= least]


def _ladder(
    model: nn.Module,
    objective: ModelWithLoss,
    sets: dict[str, list[Any]],
    human_error: float | None,
    seed: int,
) -> tuple[str | None, Ladder]:
    as_given, _ = copy_module(objective)
    kept = dict(getattr(model, "_orig_mod", model).named_buffers())
    for name, buffer in as_given.network.named_buffers():  # trying the calls has moved them
        if name in kept and not nn.parameter.is_lazy(kept[name]):
            buffer.data = kept[name].detach().clone()
    as_given.eval()
    measured: list[tuple[Metric, Measured]] = []
    for name, batches in sets.items():
        try:
            measured += filter(None, [measure_terms(as_given, name, batches)])
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise RungError(
                f"The model or the loss fails on a later batch of {name}: {error}. "
                "Check that every batch has the form of train's first."
            ) from error
    if not measured:
        return None, Ladder((), (), (), "")
    metric = measured[0][0]
    rungs = [part for its_metric, part in measured if its_metric.name == metric.name]
    ladder = compute_ladder(
        metric, rungs, human_error=human_error, seed=seed, cross_validated=False
    )
    return metric.name, ladder
