"""CUDA graphs: a function's kernels are recorded once, and then launched in one call.

Launching kernels from Python takes several times as long as a GPU needs to run a small network.
A function can be captured if it launches the same kernels each time, never reads a value on the
host or copies one from there, and changes all that lasts in place.
"""

import gc
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from rung.core import progress
from rung.training.transfer import flatten, map_tensors, to_device

MAX_GRAPHS = 64
"""Of one function. Batches of any further shape run eagerly."""

T = TypeVar("T")


@cache
def _side_stream(index: int) -> torch.cuda.Stream:
    """The stream on which a GPU's graphs are captured.

    There is one for each GPU, since cuBLAS keeps a workspace for every stream that it has seen.
    """
    return torch.cuda.Stream(index)


@contextmanager
def on_side_stream(device: torch.device) -> Iterator[None]:
    """Queue the block's kernels where graphs are captured, in order with all other work."""
    with torch.cuda.device(device):
        main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                yield
        finally:
            main.wait_stream(side)


@contextmanager
def _guard_capture() -> Iterator[None]:
    """A read from the device raises before CUDA sees it, and no other graph is collected.

    Either would invalidate the capture, from which PyTorch does not fully recover.
    """
    mode, collecting = torch.cuda.get_sync_debug_mode(), gc.isenabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        torch.cuda.set_sync_debug_mode("error")
        gc.disable()
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            if collecting:
                gc.enable()


def capture(
    function: Callable[[], T], device: torch.device, pool: Any = None
) -> tuple[torch.cuda.CUDAGraph, T]:
    """Record ``function``, which has run on the side stream before. Nothing runs now.

    Each replay writes into the tensors that are returned with the graph.
    """
    graph = torch.cuda.CUDAGraph()
    with on_side_stream(device), _guard_capture():
        # A capture cannot release what the allocator has cached, so make room first.
        if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0] / 2:
            torch.cuda.empty_cache()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            result = function()
        finally:
            _end_capture(graph)
    return graph, result


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # The random generator would go on as if captured. Only a capture that ends well resets it.
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin(capture_error_mode="thread_local")
        empty.capture_end()
        raise


@dataclass(frozen=True, eq=False)
class _Captured:
    """A CUDA graph, with its static inputs and output.

    ``batch`` holds the ``inputs``, and keeps alive whatever else its deferred parts read.
    """

    graph: torch.cuda.CUDAGraph
    batch: Any
    inputs: list[Tensor]
    output: Tensor


class GraphCache:
    """Runs one function from a batch to a tensor, with a CUDA graph for each shape of batch.

    A shape runs eagerly the first time, and is captured the second. If a capture fails, or the
    cache is not ``enabled``, all goes on eagerly with the same results. The graphs share their
    working memory. The function is not kept, so that no cycle of references keeps that memory.
    """

    def __init__(self, device: str, enabled: bool) -> None:
        self.device = torch.device(device)
        self.enabled = enabled and self.device.type == "cuda"
        self.seen: set[Hashable] = set()
        self.captured: dict[Hashable, _Captured] = {}

    def disable(self) -> None:
        self.enabled = False
        self.captured.clear()

    def run(self, function: Callable[[Any], Tensor], batch: Any) -> Tensor:
        """``function(to_device(batch))``. A failed capture may have run its Python once more."""
        if not self.enabled:
            return function(to_device(batch, self.device))
        tensors: list[Tensor] = []
        shape = flatten(batch, tensors)
        if shape not in self.captured and shape in self.seen and len(self.captured) < MAX_GRAPHS:
            self._capture(function, batch, shape)
        if (captured := self.captured.get(shape)) is None:
            output = self._warm_up(function, batch)
            self.seen.add(shape)
            return output
        for static, tensor in zip(captured.inputs, tensors, strict=True):
            static.copy_(tensor.pin_memory() if tensor.is_cpu else tensor, non_blocking=True)
        captured.graph.replay()
        return captured.output.clone()

    def _warm_up(self, function: Callable[[Any], Tensor], batch: Any) -> Tensor:
        state = torch.get_rng_state()
        with on_side_stream(self.device):
            output = function(to_device(batch, self.device))
        if not torch.equal(state, torch.get_rng_state()):
            self._give_up("it draws random numbers on the CPU")
        return output

    def _capture(self, function: Callable[[Any], Tensor], batch: Any, shape: Hashable) -> None:
        static = map_tensors(lambda tensor: torch.empty_like(tensor, device=self.device), batch)
        inputs: list[Tensor] = []
        flatten(static, inputs)
        pool = next((captured.graph.pool() for captured in self.captured.values()), None)
        try:
            graph, output = capture(
                lambda: function(to_device(static, self.device)), self.device, pool
            )
        except Exception as error:  # This shape has run eagerly, so the capture is the cause.
            self._give_up(str(error).partition("\n")[0])
        else:
            self.captured[shape] = _Captured(graph, static, inputs, output)

    def _give_up(self, cause: str) -> None:
        self.disable()
        progress.say(f"This step cannot be a CUDA graph, and runs eagerly: {cause}")
