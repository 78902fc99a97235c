"""The export of any task with classes or numbers: its whole ensemble as one graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rung.core.graphs import ExportSpec, Graph, GraphInput, Processing, first_output
from rung.data.targets import TargetColumn
from rung.metrics.decision import Rule
from rung.nets.dense import DenseNet
from rung.targets.labels import Targets
from rung.task import Ensemble

_AFTER = (
    "`predictions` is the answer: the ensemble is averaged and calibrated inside the graph. Each "
    "entry of `targets` owns the columns from its `start` up to, but not including, its `stop`.",
    "A target of the kind `number` has one column, in its own units. A `category` has a "
    "probability for each of its `classes`: take the largest or, of two, the second where it "
    "exceeds the one entry of `thresholds`. `labels` has a probability for each of its `classes`: "
    "take all that exceed their `thresholds`. A `category` with `costs`, which has a row for each "
    "true class, takes the class with the least of `probabilities @ costs`.",
    "`outputs` holds the logits before calibration, and the numbers before scaling. You need not "
    "read it.",
)
FEATURES = "encoded"
_FEATURES_STEP = f"`{FEATURES}` holds the pretrained encoder's features, centred and scaled."


class EnsembleModule(nn.Module):
    """An ensemble with its calibration, as one module for export.

    It gives the outputs of a single network that would predict what ``model`` does, and those
    predictions after calibration. With an ``encoder``, dense members read its features, which are
    a third output.
    """

    def __init__(self, model: Ensemble, answers: Targets, encoder: nn.Module | None) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.network for member in model)
        self.answers = answers
        self.encoder = encoder if any(isinstance(net, DenseNet) for net in self.members) else None
        shares = torch.tensor([[float(member.weight)] for member in model])
        self.shares = shares / shares.sum()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        features = inputs if self.encoder is None else (self.encoder(*inputs),)
        logits = [net(*(features if isinstance(net, DenseNet) else inputs)) for net in self.members]
        widths = [sum(head.width for head in target.heads) for target in self.answers.targets]
        pieces = torch.stack(logits, 1).split(widths, 2)  # each [n, members, width]
        parts = [
            self._number(piece, target)
            if target.kind == "number"
            else self._classes(piece, target, rules)
            for piece, (target, rules) in zip(pieces, _with_rules(self.answers), strict=True)
        ]
        outputs, predictions = (torch.cat(tensors, 1) for tensors in zip(*parts, strict=True))
        return (outputs, predictions) if self.encoder is None else (outputs, predictions, *features)

    def _number(self, piece: Tensor, target: TargetColumn) -> tuple[Tensor, Tensor]:
        ends = (target.low, target.high)
        low, high = (None if end is None else (end - target.mean) / target.scale for end in ends)
        if ends != (None, None):
            piece = piece.clamp(low, high)
        mean = (piece * self.shares).sum(1)
        scale, centre = (torch.tensor([x], dtype=torch.double) for x in (target.scale, target.mean))
        return mean, mean.double() * scale + centre

    def _classes(
        self, piece: Tensor, target: TargetColumn, rules: list[Rule]
    ) -> tuple[Tensor, Tensor]:
        """In logarithms, so that float32 holds a probability however near it is to 0 or 1."""
        binary = target.heads[0].kind == "binary"
        logits = torch.stack([torch.zeros_like(piece), piece], 3) if binary else piece[:, :, None]
        logs = (logits.log_softmax(3) + self.shares.log()[..., None]).logsumexp(1)
        others = [0.0] * (logs.shape[2] - 2)  # logs is [n, heads, classes]
        temperatures = torch.tensor([[float(rule.temperature)] for rule in rules])
        shifts = torch.tensor([[0.0, float(rule.shift), *others] for rule in rules])
        calibrated = (logs / temperatures + shifts).softmax(2).double()
        return (
            logs[..., 1] - logs[..., 0] if binary else logs[:, 0],
            calibrated[..., 1] if target.kind == "labels" else calibrated[:, 0],
        )


def _with_rules(answers: Targets) -> Iterator[tuple[TargetColumn, list[Rule]]]:
    """Each target with the rules of its heads."""
    rules = map(answers.decision.rule, range(len(answers.heads)))
    return ((target, [next(rules) for _ in target.heads]) for target in answers.targets)


def _target_entries(answers: Targets) -> Iterator[dict[str, Any]]:
    stop = 0
    for target, rules in _with_rules(answers):
        start, stop = stop, stop + (len(target.classes) or 1)
        entry = {"name": target.name, "kind": target.kind, "start": start, "stop": stop}
        if target.classes:
            entry["classes"] = list(target.classes)
        if target.heads[0].kind == "binary":
            entry["thresholds"] = [rule.threshold for rule in rules]
        if rules[0].costs:
            entry["costs"] = [list(row) for row in rules[0].costs]
        yield entry


def ensemble_export_spec(
    model: Ensemble,
    answers: Targets,
    inputs: Sequence[GraphInput],
    outside: Processing,
    encoder: nn.Module | None = None,
) -> ExportSpec:
    """The ONNX export of an ensemble, with its pre- and post-processing.

    ``answers`` hold the run's decision.
    """
    network = EnsembleModule(model, answers, encoder)
    outputs: tuple[str, ...]
    after: tuple[str, ...]
    outputs, after = ("outputs", "predictions", FEATURES), (*_AFTER, _FEATURES_STEP)
    if network.encoder is None:
        outputs, after = outputs[:-1], after[:-1]
    graph = Graph("model", network, tuple(inputs), outputs)
    reading = Processing(after=after, facts={"targets": list(_target_entries(answers))})
    return ExportSpec((graph,), first_output, reading + outside)
