"""Where to compute, and in what precision (Micikevicius et al. 2018, Mixed Precision Training)."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from rung.core.errors import RungError
from rung.training.kernels import float32_kernels
from rung.training.memory import reuse_freed_memory

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)
LARGE_MATRIX = 512 * 512
"""Below this many weights, casting a dense layer to bfloat16 costs the CPU more than it saves."""


def resolve_device(name: str) -> str:
    """The PyTorch device that ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps`` means here."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]*))?", name):
        raise RungError(
            f"There is no device {name!r}. Give auto, cpu, cuda or cuda:N for NVIDIA's GPUs, or "
            "mps for Apple's."
        )
    if name == "cpu":
        return name
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda", *(f"cuda:{index}" for index in range(gpus))] if gpus else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto":
        return present[0]
    if name not in present:
        raise RungError(
            f"PyTorch {torch.__version__} finds no device {name!r} on this machine. "
            f"Give --device one of: {', '.join(present)}."
        )
    return name


def compute_type(module: nn.Module, precision: str, device: str) -> torch.dtype:
    """The type in which ``module`` multiplies, given the setting ``precision``."""
    if precision == "float32":
        return torch.float32
    if torch.device(device).type == "cuda":
        # Older cards only emulate bfloat16.
        native = torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if native else torch.float16
    if precision == "mixed" or (
        device == "cpu" and _quick_bfloat16() and _gains_from_bfloat16(module)
    ):
        return torch.bfloat16
    return torch.float32


def autocast(module: nn.Module, precision: str, device: str) -> torch.autocast:
    """The context for forward passes of ``module``. It may be entered again and again."""
    dtype = compute_type(module, precision, device)
    mixed = dtype != torch.float32
    return torch.autocast(torch.device(device).type, dtype if mixed else None, enabled=mixed)


def loss_scaler(module: nn.Module, dtype: torch.dtype, device: str) -> torch.amp.GradScaler:
    """The gradient scaler for mixed precision.

    Small gradients vanish in float16 unless the loss is scaled up first.

    Autocast gives cuDNN's recurrent layers float16 even where all else has bfloat16. Their scale
    starts low, so that a short job skips no steps while it settles.
    """
    kind = torch.device(device).type
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
    if kind == "cuda" and dtype == torch.bfloat16 and recurrent:
        return torch.amp.GradScaler(kind, init_scale=2.0**10)
    return torch.amp.GradScaler(kind, enabled=dtype == torch.float16)


def inference_batch_factor(device: str) -> int:
    """How many of a CPU's batches, which fit its cache, the device predicts at once."""
    return 8 if device.startswith("cuda") else 1


def synchronize(device: str) -> None:
    """Wait for the work that is queued on ``device``."""
    if device != "cpu":
        torch.accelerator.synchronize(device)


def _quick_bfloat16() -> bool:
    """Without AMX, Intel's cores multiply more slowly in bfloat16 than in float32."""
    cpu = torch.cpu.get_capabilities()
    intel = "Intel" in cpu.get("cpu_name", "")
    return bool(cpu.get("amx_bf16" if intel else "avx512_bf16"))


def _gains_from_bfloat16(module: nn.Module) -> bool:
    return any(
        isinstance(layer, CONVOLUTIONS)
        or (isinstance(layer, nn.Linear) and layer.in_features * layer.out_features >= LARGE_MATRIX)
        for layer in module.modules()
    )


@contextmanager
def inference_on(network: nn.Module, device: str) -> Iterator[None]:
    """Run ``network`` on ``device`` in eval mode without gradients, then move it back."""
    reuse_freed_memory()
    network.eval().to(device)
    with torch.no_grad(), float32_kernels(device):
        yield
    network.cpu()
