"""A stack's step as a CUDA graph. It has no inputs: all that it reads is on the device."""

from collections.abc import Callable

import torch

from rung.training.graphs import capture, on_side_stream


class StepGraph:
    """Runs one step again and again, on a tensor's ``device``.

    The step is not kept here, so that no cycle of references keeps the graph's memory.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.captured: torch.cuda.CUDAGraph | None = None

    def run(self, step: Callable[[], None]) -> None:
        if self.device.type != "cuda":
            step()
        elif self.captured is None:
            with on_side_stream(self.device):
                step()
            self.captured, _ = capture(step, self.device)
        else:
            self.captured.replay()
