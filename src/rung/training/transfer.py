"""From a batch on the host to a batch on the device, without waiting for the device.

A batch is any nest of dataclasses, tuples and lists with tensors in it. The host does the cheap
part of making one: it picks rows and draws plans. What is left for the device, such as gathering
and augmenting, stands in the batch as a ``Deferred``, and so becomes part of a CUDA graph.
"""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

_MAX_RESIDENT_SHARE = 0.25
"""Of a GPU's free memory, for one array of examples."""
_resident: dict[tuple[int, str], Tensor | None] = {}

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Deferred:
    """A postponed call of ``build(*arguments)``, made once the arguments are on the device.

    In every step of a job, ``build`` must launch the same kernels for arguments of the same shapes,
    and the same values where they are not tensors.
    """

    build: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.arguments[0])


def defer(device: str, build: Callable[..., Any], *arguments: Any) -> Any:
    """``build(*arguments)``: at once on the CPU, and otherwise as a ``Deferred``."""
    return build(*arguments) if device == "cpu" else Deferred(build, arguments)


def device_generator(generator: torch.Generator, device: str) -> torch.Generator | None:
    """The generator for a ``build``. A GPU draws from its global one, which each step seeds."""
    return generator if device == "cpu" else None


def to_device(batch: Any, device: str | torch.device) -> Any:
    """``batch`` on the device, with all that was deferred in it built."""
    return map_tensors(partial(upload, device=torch.device(device)), batch, build=True)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device.

    From pinned memory a GPU copies in its own time, so the host can load the next batch.
    """
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def map_tensors(function: Callable[[Tensor], Tensor], batch: Any, build: bool = False) -> Any:
    """Apply ``function`` to each tensor of a batch, and keep the batch's structure."""
    if isinstance(batch, Tensor):
        return function(batch)
    if type(batch) in (tuple, list):
        return type(batch)(map_tensors(function, part, build) for part in batch)
    if isinstance(batch, Deferred):
        arguments = map_tensors(function, batch.arguments, build)
        return batch.build(*arguments) if build else Deferred(batch.build, arguments)
    if is_dataclass(batch) and not isinstance(batch, type):
        return type(batch)(*map_tensors(function, _values(batch), build))
    return batch


def _values(batch: Any) -> tuple[Any, ...]:
    return tuple(getattr(batch, field.name) for field in fields(batch))


def flatten(batch: Any, tensors: list[Tensor]) -> Hashable:
    """Append the batch's tensors to ``tensors``. Return its shapes, types and other values."""
    if isinstance(batch, Tensor):
        tensors.append(batch)
        return batch.shape, batch.dtype
    if isinstance(batch, Deferred):
        batch = batch.arguments
    elif is_dataclass(batch):
        batch = _values(batch)
    if type(batch) in (tuple, list):
        return tuple(flatten(part, tensors) for part in batch)
    return batch


def in_parts(function: Callable[[Any], T], batch: Any) -> list[T]:
    """``function`` of the batch, or of its halves, and so on, where the device's memory runs out.

    Every tensor of the batch must have a row for each example.
    """
    flatten(batch, tensors := list[Tensor]())
    try:
        return [function(batch)]
    except torch.OutOfMemoryError:
        if not tensors or (middle := len(tensors[0]) // 2) < 1:
            raise
    halves = (map_tensors(itemgetter(rows), batch) for rows in (slice(middle), slice(middle, None)))
    return [result for half in halves for result in in_parts(function, half)]


def fits_on_device(size: int, device: str) -> bool:
    """Whether examples of ``size`` bytes may stay on a GPU."""
    if not device.startswith("cuda"):
        return False
    return size <= _MAX_RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def resident(array: np.ndarray, device: str, keep: bool) -> Tensor | None:
    """The copy of ``array`` on the device, if there is one.

    With ``keep``, as in training, an array that fits is copied there for as long as it lives. It
    must not change afterwards.
    """
    key = id(array), device
    if keep and key not in _resident:
        fits = fits_on_device(array.nbytes, device)
        _resident[key] = torch.tensor(array, device=device) if fits else None
        weakref.finalize(array, _resident.pop, key)
    return _resident.get(key)


def take_rows(array: np.ndarray, rows: np.ndarray, device: str, keep: bool) -> Tensor | Deferred:
    """``array[rows]`` as part of a batch, gathered on the device if the array is ``resident``."""
    if (copy := resident(array, device, keep)) is None:
        return torch.from_numpy(array[rows])
    return Deferred(partial(copy.index_select, 0), (torch.tensor(rows, dtype=torch.long),))
