"""Which of CUDA's kernels run: repeatable ones in training, and true float32 in prediction.

PyTorch's switches are global, so each holds only within its block. Neither block uses cuDNN's
attention, which plans anew for each shape, and so is five times slower on batches of sentences.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock
from typing import Any

import torch
from torch.backends import cuda, cudnn

_switches = RLock()


@contextmanager
def _set(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _set_shared_switches(stack: ExitStack) -> None:
    """Set the switches that both blocks share. Threads take turns, as they would on the GPU."""
    stack.enter_context(_switches)
    stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
    cuda.enable_cudnn_sdp(False)
    stack.enter_context(_set(cudnn, "benchmark", False))
    stack.enter_context(_set(cudnn, "deterministic", True))


@contextmanager
def training_kernels(device: str, deterministic: bool) -> Iterator[None]:
    """The context that chooses CUDA's kernels for training.

    If ``deterministic``, an operation that adds in no fixed order raises a RuntimeError.
    """
    with ExitStack() as stack:
        if device.startswith("cuda"):
            _set_shared_switches(stack)
            if deterministic:
                mode = torch.get_deterministic_debug_mode()
                stack.callback(torch.set_deterministic_debug_mode, mode)
                torch.set_deterministic_debug_mode("error")
                stack.enter_context(
                    _set(torch.utils.deterministic, "fill_uninitialized_memory", False)
                )
        yield


def is_nondeterministic(error: Exception) -> bool:
    """Whether ``error`` is the refusal of ``training_kernels``."""
    return "does not have a deterministic implementation" in str(error)


@contextmanager
def float32_kernels(device: str) -> Iterator[None]:
    """The context for prediction in true float32.

    It turns off TensorFloat-32, whose 10 bits would make a prediction depend on its batch.
    """
    with ExitStack() as stack:
        if device.startswith("cuda"):
            _set_shared_switches(stack)
            backends: Any = cuda.matmul, cudnn.conv, cudnn.rnn  # type: ignore[attr-defined]
            for backend in backends:
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            # PyTorch has older switches too, and refuses to read those where the two disagree.
            with suppress(RuntimeError):
                stack.enter_context(_set(cudnn, "allow_tf32", False))
            with suppress(RuntimeError):
                stack.callback(
                    torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
                )
                torch.set_float32_matmul_precision("highest")
            for backend in backends:
                backend.fp32_precision = "ieee"
        yield
