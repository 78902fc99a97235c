"""An exported graph on ONNX Runtime, as a function from tensors to tensors."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rung.core.graphs import Graph
from rung.exporting.record import Port

_FATAL = 4
_TYPES = {"float": "float32", "double": "float64"}


class Session:
    """An ONNX Runtime session, called as a function of tensors.

    Any thread may call it. It takes all of the graph's inputs, even those that the file lacks
    because they have no columns.
    """

    def __init__(self, graph: Graph, content: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL  # An error is raised as well.
        options.intra_op_num_threads = torch.get_num_threads()
        # Idle threads would spin on the cores that decoding and beam search need meanwhile.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.inputs = _ports(self._session.get_inputs())
        self.outputs = _ports(self._session.get_outputs())
        names = [spec.name for spec in graph.inputs]
        self._places = {port.name: names.index(port.name) for port in self.inputs}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        feed = {name: np.ascontiguousarray(inputs[n].numpy()) for name, n in self._places.items()}
        return tuple(map(torch.from_numpy, self._session.run(None, feed)))


def _ports(arguments: Iterable[Any]) -> tuple[Port, ...]:
    kinds = ((arg, arg.type.removeprefix("tensor(").removesuffix(")")) for arg in arguments)
    return tuple(
        Port(arg.name, _TYPES.get(kind, kind), tuple(map(_tidy, arg.shape))) for arg, kind in kinds
    )


def _tidy(size: int | str | None) -> int | str | None:
    """A formula without its idle brackets."""
    if isinstance(size, str):
        with suppress(SyntaxError):
            return ast.unparse(ast.parse(size))
    return size
