import pytest
import torch
from torch import nn

from rung.core.errors import RungError
from rung.training.devices import compute_type, resolve_device


def pretend(monkeypatch, gpus=0, mps=False):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


@pytest.mark.parametrize(("gpus", "mps", "best"), [(0, 0, "cpu"), (0, 1, "mps"), (2, 1, "cuda")])
def test_auto_takes_the_best_device(monkeypatch, gpus, mps, best):
    pretend(monkeypatch, gpus, mps)
    assert resolve_device("auto") == resolve_device(best) == best


def test_an_absent_device_is_refused_with_those_present(monkeypatch):
    pretend(monkeypatch, gpus=1)
    assert resolve_device("cuda:0") == "cuda:0"
    for name in ("cuda:1", "mps"):
        with pytest.raises(RungError, match="one of: cuda, cuda:0, cpu"):
            resolve_device(name)
    with pytest.raises(RungError, match="cuda:N for NVIDIA's GPUs"):
        resolve_device("gpu")


@pytest.mark.parametrize(
    ("cpu", "gaining"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_bf16": True, "amx_bf16": False}, torch.bfloat16),
        ({"cpu_name": "AMD EPYC", "avx512_bf16": False, "amx_bf16": False}, torch.float32),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, torch.bfloat16),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": False}, torch.float32),
        ({"cpu_name": "Apple M2"}, torch.float32),
    ],
)
def test_the_cpu_uses_bfloat16_only_where_it_gains(monkeypatch, cpu, gaining):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    small = nn.Linear(64, 64)
    assert compute_type(small, "auto", "cpu") == torch.float32
    assert compute_type(small, "mixed", "cpu") == torch.bfloat16
    for module in (nn.Conv2d(1, 1, 1), nn.Linear(512, 512)):
        assert compute_type(module, "auto", "cpu") == gaining
        assert compute_type(module, "float32", "cpu") == torch.float32


@pytest.mark.parametrize(("major", "dtype"), [(7, torch.float16), (8, torch.bfloat16)])
def test_an_older_gpu_uses_float16(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    assert compute_type(nn.Linear(1, 1), "auto", "cuda:0") == dtype
