"""A step as a CUDA graph, which launches all its kernels in one call. Only this file knows CUDA."""

from collections.abc import Callable
from functools import cache

import torch


@cache
def _side_stream(index: int) -> torch.cuda.Stream:
    """One for each GPU, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(index)


class Graph:
    """Runs one step again and again, on a tensor's ``device``.

    The step must launch the same kernels each time: it may neither read a value on the host nor
    copy one from there, and all that lasts must change in place. It is not kept here, since a
    cycle of references would let the collector destroy one graph while another is captured.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.captured: torch.cuda.CUDAGraph | None = None

    def run(self, step: Callable[[], None]) -> None:
        if self.device.type != "cuda":
            step()
        elif self.captured is None:
            self.captured = self._run_and_capture(step)
        else:
            self.captured.replay()

    def _run_and_capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """The first step runs as it is, and warms up the stream. Capturing runs nothing."""
        with torch.cuda.device(self.device):
            main, side = torch.cuda.current_stream(), _side_stream(self.device.index)
            side.wait_stream(main)
            with torch.cuda.stream(side):
                step()
            main.wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                step()
        return graph
