"""Randomness as a function of the seed and the step, so that a resumed run repeats exactly."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

import torch


def derive_seed(seed: int, purpose: str, index: int = 0) -> int:
    """A 63-bit seed, unrelated to that of any other purpose or index."""
    digest = blake2b(f"{seed} {purpose} {index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed PyTorch's global generators, the CPU's and the device's, for the block alone."""
    state = torch.get_rng_state()
    torch.default_generator.manual_seed(seed)
    if accelerator := None if device == "cpu" else torch.get_device_module(device):
        device_state = accelerator.get_rng_state(device)
        accelerator.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    try:
        yield
    finally:
        torch.set_rng_state(state)
        if accelerator:
            accelerator.set_rng_state(device_state, device)
