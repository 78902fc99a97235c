"""Reading a map-style torch ``Dataset`` of ``(input, target)``, item by item.

Inputs stay in the dataset, which may be large or augment them. Whatever chance it draws on comes
from the run's seed.
"""

import hashlib
import random
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from rung.core import progress
from rung.core.errors import RungError


@dataclass(frozen=True)
class Kind:
    """The shape of one input, and whether it holds whole numbers, such as tokens."""

    shape: tuple[int, ...]
    whole: bool

    def __str__(self) -> str:
        return f"{'integers' if self.whole else 'floats'} of shape {list(self.shape)}"

    def zeros(self, count: int) -> Tensor:
        return torch.zeros(count, *self.shape, dtype=torch.long if self.whole else torch.float32)


@dataclass(frozen=True, eq=False)
class Items:
    """Several datasets concatenated, each with the name by which messages call it."""

    parts: Sequence[tuple[str, Any]]
    kind: Kind

    def inputs(self, rows: np.ndarray, seed: int | None = None) -> Tensor:
        """The inputs of ``rows`` as one batch.

        Without a ``seed``, each item has its own, and so is the same in every batch.
        """
        ends = np.cumsum([len(dataset) for _, dataset in self.parts])
        batch = self.kind.zeros(len(rows))
        with _fork_rngs():
            if seed is not None:
                _seed(seed)
            for place, (row, part) in enumerate(
                zip(rows, ends.searchsorted(rows, "right"), strict=True)
            ):
                name, dataset = self.parts[part]
                index = int(row - ends[part] + len(dataset))
                if seed is None:
                    _seed(0)
                batch[place] = _input(dataset[index], f"Item {index} of {name}", self.kind)
        return batch


def check_dataset(source: Any, name: str) -> Any:
    """``source`` as something with a length and items. Tensors stand for their rows."""
    if isinstance(source, DataLoader):
        raise RungError(f"{name.capitalize()} is a DataLoader. Give its `.dataset`: rung batches.")
    indexed = isinstance(source, Sized) and hasattr(source, "__getitem__")
    if not indexed or isinstance(source, IterableDataset | str | dict) or _is_scalar(source):
        raise RungError(
            f"{name.capitalize()} must be a torch Dataset with __len__ and __getitem__, or a "
            f"tensor of inputs, and is a {type(source).__name__}."
        )
    if not len(source):
        raise RungError(f"{name.capitalize()} is empty.")
    return source


def kind_of(dataset: Any, name: str) -> Kind:
    """The shape and type of a dataset's inputs, from its first item."""
    with _fork_rngs():
        first = _input(dataset[0], f"Item 0 of {name}", None)
    return Kind(tuple(first.shape), not first.is_floating_point())


def is_random(items: Items) -> bool:
    """Whether the first few items change from one reading to the next."""
    rows = np.arange(min(len(items.parts[0][1]), 16))
    return not torch.equal(items.inputs(rows, 1).nan_to_num(), items.inputs(rows, 2).nan_to_num())


def scan(dataset: Any, name: str, kind: Kind) -> tuple[list[Any], np.ndarray]:
    """Every item's target, and a hash of its input."""
    targets: list[Any] = []
    hashes = bytearray()
    with _fork_rngs():
        _seed(0)
        for index in range(len(dataset)):
            item, place = dataset[index], f"Item {index} of {name}"
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise RungError(f"{place} is not a pair (input, target).")
            values = _input(item, place, kind).contiguous().numpy()
            hashes += hashlib.blake2b(values.tobytes(), digest_size=8).digest()
            targets.append(_target(item[1], place, targets[0] if targets else None))
            if index % 512 == 0 or index + 1 == len(dataset):
                progress.advance(f"Reading {name}", index + 1, len(dataset))
    return targets, np.frombuffer(hashes, "<u8")


def _is_scalar(source: Any) -> bool:
    return getattr(source, "ndim", 1) == 0


def _input(item: Any, place: str, kind: Kind | None) -> Tensor:
    value = item[0] if isinstance(item, tuple | list) and 0 < len(item) <= 2 else item
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(value.copy())
    if not isinstance(value, Tensor):
        raise RungError(
            f"{place} has a {type(value).__name__} as its input, where rung needs one tensor or "
            "array. Convert it in the dataset's __getitem__."
        )
    value = value.detach().cpu()
    value = value.float() if value.is_floating_point() else value.long()
    actual = Kind(tuple(value.shape), not value.is_floating_point())
    if kind not in (None, actual):
        raise RungError(f"{place} holds {actual}, but the model's inputs are {kind}.")
    if not (actual.whole or np.isfinite(value.numpy()).all()):
        raise RungError(f"{place} has a NaN or an infinity in its input. Replace or remove it.")
    return value


def _target(value: Any, place: str, first: list[Any] | None) -> list[Any]:
    values = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value)
    if values.ndim > 1 or not values.size or values.dtype.kind not in "biufU":
        raise RungError(f"{place} has a target that is not a class, a number or a row of numbers.")
    if first is not None and len(first) != values.size:
        raise RungError(f"{place} has {values.size} target(s), but the first has {len(first)}.")
    return values.ravel().tolist()


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def _fork_rngs() -> Iterator[None]:
    """Restore the global random generators of torch, NumPy and Python afterwards."""
    states = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
