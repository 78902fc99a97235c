"""How much work a default run may plan on this machine: the setting ``compute``.

It comes from counts of cores, never from a clock, and in powers of two, so that like machines make
one plan.
"""

import math

import torch

from rung.core import progress
from rung.core.cores import usable_cores
from rung.settings import Settings
from rung.training.devices import resolve_device

_CORES_PER_UNIT, _MAX_CPU_COMPUTE = 4, 8
"""Twice the cores train a network less than twice as fast, so under eight buy no larger plan."""
_MULTIPROCESSORS_PER_UNIT, _MIN_GPU_COMPUTE, _MAX_GPU_COMPUTE = 4, 4, 32


def compute_of(device: str) -> float:
    """The speed of ``device`` as a multiple of two CPU cores, rounded down."""
    if device.startswith("cuda"):
        units = torch.cuda.get_device_properties(device).multi_processor_count
        return _power_of_two(units / _MULTIPROCESSORS_PER_UNIT, _MIN_GPU_COMPUTE, _MAX_GPU_COMPUTE)
    return _power_of_two(usable_cores() / _CORES_PER_UNIT, 1, _MAX_CPU_COMPUTE)


def with_compute(settings: Settings) -> Settings:
    """The settings of a new run, with ``compute`` resolved so that the run stores it."""
    if settings.compute is not None:
        warn_if_slower(settings)
        return settings
    return settings.changed(compute=compute_of(resolve_device(settings.device)))


def warn_if_slower(settings: Settings) -> None:
    """Say so if the plan was sized for a faster machine, as a stored run's may be."""
    here = compute_of(resolve_device(settings.device))
    if (factor := (settings.compute or 1) / here) > 1:
        progress.warn(
            f"This plan is sized for a machine {factor:g} times as fast as this one, and may take "
            f"that much longer. For this machine's plan, train with --set compute={here:g}."
        )


def _power_of_two(value: float, low: int, high: int) -> float:
    return float(2 ** int(math.log2(min(max(value, low), high))))
