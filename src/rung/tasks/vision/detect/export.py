"""A detector's boxes and scores as a graph, with non-maximum suppression (NMS) outside.

Faster R-CNN also suppresses between its two stages, so each of those is a graph.
"""

from typing import Any

import torch
from torch import Tensor, nn

from rung.core.graphs import (
    BATCH,
    Axis,
    ExportSpec,
    Graph,
    GraphInput,
    Processing,
    Runner,
    Shape,
    as_module,
)
from rung.nets.vision import detectors
from rung.nets.vision.detectors import FasterRcnn
from rung.tasks.vision import exports
from rung.tasks.vision.base import OnImages
from rung.tasks.vision.detect.answers import Boxes

_FOUND, _PROPOSED = ("boxes", "scores"), ("features", "boxes", "objects")
_STAGES = (
    f"Run `proposer.onnx`. Of the {detectors.CANDIDATES} `boxes` with the highest `objects`, keep "
    f"up to {detectors.PROPOSALS} by non-maximum suppression at an IoU of "
    f"{detectors.PROPOSAL_OVERLAP}. Run `judge.onnx` on those `regions` and the `features`."
)
_STEPS = (
    "Each of `boxes` is a left, top, right and bottom in the frame, with one of `scores` for each "
    f"of `classes`. {exports.INTO_IMAGE} Clip the boxes to the image.",
    "Take the `candidates` best pairs of a box and a class, less those under `min_score`. From the "
    "best down, drop each whose IoU with a kept box of its class exceeds `nms_iou`, and stop at "
    "`max_boxes`. rung counts and draws the boxes that reach `threshold`.",
)


def export_spec(
    task: OnImages[Any], network: nn.Module, answers: Boxes, candidates: int
) -> ExportSpec:
    """The ONNX export of a detector, with the steps of NMS."""
    facts = {name: getattr(task.settings, name) for name in ("min_score", "nms_iou", "max_boxes")}
    facts |= {"candidates": candidates, "classes": answers.classes, "threshold": answers.threshold}
    nms = Processing(after=_STEPS, facts=facts)
    if not isinstance(network, FasterRcnn):
        return exports.export_spec(task, network, _FOUND, nms)
    proposer = exports.graph_of(task, network, _PROPOSED, _propose, "proposer")
    with torch.no_grad():
        image = torch.zeros(1, task.form.channels, *task.form.frame)
        features = proposer.call(proposer.network.eval(), image)[0]

    def regions(shape: Shape) -> Tensor:
        return (min(task.form.frame) * torch.rand(shape)).sort().values

    inputs = (
        GraphInput("features", (BATCH, *features.shape[1:])),
        GraphInput("regions", (BATCH, Axis("count"), 4), regions),
    )
    graphs = proposer, Graph("judge", network, inputs, _FOUND, _classify_regions)
    return exports.spec_of_graphs(task, graphs, _in_stages, Processing(after=(_STAGES,)) + nms)


def _propose(network: FasterRcnn, *inputs: Tensor) -> tuple[Tensor, ...]:
    detections = network.proposer.detect(features := network.proposer.features(*inputs))
    return features, detections.boxes, detections.objects


def _classify_regions(network: FasterRcnn, features: Tensor, regions: Tensor) -> tuple[Tensor, ...]:
    detections = network.refine(features, regions)
    return detections.boxes, detections.scores


def _in_stages(proposer: Runner, judge: Runner) -> nn.Module:
    def found(images: Tensor) -> Any:
        first = exports.named_outputs(_PROPOSED, proposer(images))
        return exports.named_outputs(_FOUND, judge(first.features, detectors.proposals(first)))

    return as_module(found)
