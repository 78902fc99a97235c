"""Tracing a graph to ONNX, and checking it against PyTorch at sizes that it has not seen."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.core.graphs import BATCH, Axis, Graph
from rung.exporting.record import Checked
from rung.exporting.sessions import Session
from rung.exporting.twins import fill_in_options, with_onnx_layers
from rung.training.rng import seeded

OPSET = 18
TOLERANCE = 1e-3
"""A wrong graph is off by far more. Rounding is some hundred times less."""
_MAX_BYTES = 2_000_000_000  # of one protobuf message
_OTHER_SIZES: tuple[Callable[[Axis], int], ...] = (
    lambda axis: axis.least,
    lambda axis: axis.traced - 1,
    lambda axis: axis.traced + 2 if axis == BATCH else 4 * axis.traced + 1,
)
_UNTRACED = "do_not_emit_stack_traces"  # PyTorch 2.11 has no such switch, and ignores it.
_FALLBACK_NOTE = "The run still predicts and serves on PyTorch."


def file_of(graph: Graph) -> str:
    """The name of a graph's ONNX file."""
    return f"{graph.name}.onnx"


def trace_to_onnx(graph: Graph) -> tuple[bytes, Checked]:
    """Trace ``graph``, and return its ONNX bytes with the record of their check."""
    graph.network.eval()
    if (size := sum(weight.nbytes for weight in graph.network.parameters())) > _MAX_BYTES:
        raise RungError(
            f"The weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB. {_FALLBACK_NOTE}"
        )
    with seeded(0, "cpu"), torch.no_grad():
        with _report_failure(f"PyTorch cannot turn the network into {file_of(graph)}"), _quiet():
            content = _trace(graph)
        return content, check_against_pytorch(graph, content)


@torch.no_grad()
def check_against_pytorch(graph: Graph, content: bytes) -> Checked:
    """Run the ONNX file at several input sizes, and refuse it if it differs from PyTorch."""
    with _report_failure(f"ONNX Runtime cannot load {file_of(graph)}"):
        session = Session(graph, content)
    worst = 0.0
    for size_of in _OTHER_SIZES:
        inputs = _random_inputs(graph, size_of)
        place = f"{file_of(graph)} on inputs of shape {[list(x.shape) for x in inputs]}"
        with _report_failure(f"Cannot run {place}"):
            actual, expected = session(*inputs), _outputs(graph, graph.network, inputs)
        for name, *pair in zip(graph.outputs, actual, expected, strict=True):
            if not (difference := _difference(*pair)) <= TOLERANCE:
                raise RungError(
                    f"The output {name!r} of {place} differs from PyTorch's by {difference:.2g}, "
                    f"so nothing was written. {_FALLBACK_NOTE}"
                )
            worst = max(worst, difference)
    axes = (axis for spec in graph.inputs for axis in spec.shape if isinstance(axis, Axis))
    limits = {axis.name: axis.most for axis in axes if axis.most is not None}
    return Checked(file_of(graph), session.inputs, session.outputs, limits, worst)


class _TracedModule(nn.Module):
    """The module that is traced for a graph.

    An input with no columns is left out of the file, and made here.
    """

    def __init__(self, graph: Graph, examples: list[Tensor]) -> None:
        super().__init__()
        self.declared, self.network = graph, with_onnx_layers(graph.network)
        self.blanks = {
            place: (example.shape[1:], example.dtype)
            for place, example in enumerate(examples)
            if 0 in graph.inputs[place].shape
        }

    def forward(self, given: list[Tensor]) -> tuple[Tensor, ...]:
        inputs = list(given)
        for place, (shape, dtype) in self.blanks.items():
            inputs.insert(place, torch.zeros(given[0].shape[0], *shape, dtype=dtype))
        return _outputs(self.declared, self.network, inputs)


def _trace(graph: Graph) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    examples = _random_inputs(graph, lambda axis: axis.traced)
    module = _TracedModule(graph, examples).eval()
    kept = [place for place in range(len(examples)) if place not in module.blanks]
    varying = [
        {n: axis.name for n, axis in enumerate(graph.inputs[place].shape) if isinstance(axis, Axis)}
        for place in kept
    ]
    program = torch.onnx.export(
        module,
        ([examples[place] for place in kept],),
        input_names=[graph.inputs[place].name for place in kept],
        output_names=graph.outputs,
        dynamic_shapes=(varying,),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # Notes on the source are no part of a model.
    fill_in_options(model := program.model_proto, module)
    return model.SerializeToString()


def _random_inputs(graph: Graph, size_of: Callable[[Axis], int]) -> list[Tensor]:
    def size(axis: int | Axis) -> int:
        return axis if isinstance(axis, int) else min(size_of(axis), axis.most or size_of(axis))

    return [spec.draw(tuple(map(size, spec.shape))) for spec in graph.inputs]


def _outputs(graph: Graph, network: nn.Module, inputs: list[Tensor]) -> tuple[Tensor, ...]:
    outputs = graph.call(network, *inputs)
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def _difference(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return float("inf")
    if not expected.numel():
        return 0.0
    differences = torch.where(actual == expected, 0.0, actual.double() - expected.double()).abs()
    return float(differences.max() / expected.double().nan_to_num(0, 0, 0).abs().max().clamp(min=1))


@contextmanager
def _report_failure(failure: str) -> Iterator[None]:
    """The network may be the user's own, or any from the Hub, and its faults have no one type."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        words = " ".join(str(cause).split()[:40]).rstrip(".")
        raise RungError(
            f"{failure}: {words}. A module must not branch on its inputs' values, nor assume a "
            f"size of batch. {_FALLBACK_NOTE}"
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter has much to say of its own workings, and is slow to note where each node comes
    from. The check is what tells."""
    from torch.fx import config

    level, untraced = logging.root.manager.disable, getattr(config, _UNTRACED, False)
    logging.disable(logging.ERROR)
    setattr(config, _UNTRACED, True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        setattr(config, _UNTRACED, untraced)
