"""What a task declares for ONNX export: its graphs, and their pre- and post-processing."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

Shape = tuple[int, ...]
Runner = Callable[..., tuple[Tensor, ...]]
"""An exported graph: from its inputs to its outputs, both in the declared order."""


@dataclass(frozen=True)
class Axis:
    """A dimension that may vary. A graph is traced at one size of it, and checked at others."""

    name: str
    traced: int = 7
    least: int = 1
    most: int | None = None


BATCH = Axis("batch", 3)


@dataclass(frozen=True, eq=False)
class GraphInput:
    """One input of a graph.

    ``draw`` makes up a valid input of a given shape, with torch's global generator.
    """

    name: str
    shape: tuple[int | Axis, ...]
    draw: Callable[[Shape], Tensor] = torch.randn


def _forward(network: nn.Module, *inputs: Tensor) -> Any:
    return network(*inputs)


@dataclass(frozen=True, eq=False)
class Graph:
    """One ONNX graph to trace.

    ``call(network, *inputs)`` gives a tensor for each of ``outputs``. What it does may depend on
    neither the inputs' values nor, through ``len``, the size of an ``Axis``.
    """

    name: str
    network: nn.Module
    inputs: tuple[GraphInput, ...]
    outputs: tuple[str, ...]
    call: Callable[..., Any] = _forward


@dataclass(frozen=True, eq=False)
class Processing:
    """The steps that a program takes before and after the graphs, and what they need.

    A step names its ``facts`` and ``files`` in backticks, and holds none of the user's text. A file
    is text, an array for ``.npy``, or data for ``.json``.
    """

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)

    def __add__(self, other: "Processing") -> "Processing":
        return Processing(
            self.before + other.before,
            self.after + other.after,
            {**self.facts, **other.facts},
            {**self.files, **other.files},
        )


@dataclass(frozen=True, eq=False)
class ExportSpec:
    """All that is needed to export a model, and to predict with the export.

    ``wired`` takes a ``Runner`` for each graph, and gives the one network that the task's
    ``predict`` then gets in place of the whole model.

    ``absorbed`` names the input's fields whose work the graphs do, and which are then ``None``.
    """

    graphs: tuple[Graph, ...]
    wired: Callable[..., nn.Module]
    outside: Processing
    absorbed: tuple[str, ...] = ()


def with_runners(network: nn.Module, **parts: Any) -> Any:
    """A network that shares all with ``network`` but for these methods and attributes."""
    other = copy(network)
    vars(other).update(parts)
    return other


def as_module(function: Callable[..., Any]) -> nn.Module:
    """A network with no layers."""
    return with_runners(nn.Module(), forward=function)


def first_output(run: Runner) -> nn.Module:
    """A module that gives the first output of an exported graph."""
    return as_module(lambda *inputs: run(*inputs)[0])


def random_mask(shape: Shape) -> Tensor:
    """A random padding mask along the last axis, with at least one item in each sequence."""
    return torch.arange(shape[-1]) <= torch.randint(shape[-1], (*shape[:-1], 1))


def random_tokens(count: int) -> Callable[[Shape], Tensor]:
    """A function that draws sequences of token ids below ``count``, padded with 0."""
    return lambda shape: torch.randint(min(1, count - 1), count, shape) * random_mask(shape)
