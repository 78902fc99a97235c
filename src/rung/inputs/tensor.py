"""The items of the user's torch ``Dataset`` as an input: tensors of one shape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rung.core.errors import RungError
from rung.core.graphs import BATCH, GraphInput, Processing
from rung.core.records import Role, Shown
from rung.data.input_spec import InputSpec
from rung.data.table import Table
from rung.inputs.dataset_items import Items, Kind, check_dataset, scan
from rung.inputs.image import image_stats
from rung.settings import Recipe, Settings
from rung.targets.labels import Targets
from rung.targets.loose_labels import label_frame, typed_labels
from rung.task import BatchedInput, Examples, Raw, State

NAMES = ("the dataset", "the dev dataset", "the test dataset")
_AT_ONCE, _SHOWN_VALUES = 128, 12


@dataclass(frozen=True)
class _Config:
    kind: Kind


@dataclass(frozen=True, eq=False)
class TensorInput(BatchedInput[Items]):
    """Tensors of the shape and the type ``kind``. Any augmentation is the Dataset's own."""

    kind: Kind

    @classmethod
    def fit(
        cls,
        raw: Raw[Items],
        examples: Examples,
        train: np.ndarray,
        target: Targets,
        settings: Settings,
    ) -> tuple[Self, Examples[Items]]:
        return cls(settings, raw.content.kind), examples.with_inputs(raw.content)

    def read(
        self, source: Any, target: Targets, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[Items], Table]:
        if keep:
            raise RungError("A Dataset has no columns to keep.")
        name = NAMES[0]
        items = Items([(name, check_dataset(source, name))], self.kind)
        table = Table(name, len(source), {})
        if labelled:
            kinds = {column.name: column.kind for column in target.targets}
            frame = label_frame(scan(source, name, self.kind)[0], list(kinds))
            table = typed_labels(frame, name, list(kinds), self.settings.changed(type=kinds))
        return Examples(items, np.arange(table.rows), notes=table.notes), table

    def state(self) -> State:
        return State.of(_Config(self.kind))

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        return cls(settings, state.config(_Config).kind)

    def spec(self) -> InputSpec:
        return InputSpec("tensor", shape=self.kind.shape, whole=self.kind.whole)

    def roles(self) -> tuple[Role, ...]:
        return (Role("input", "tensor", str(self.kind)),)

    def collate(
        self,
        data: Items,
        rows: np.ndarray,
        recipe: Recipe | None,
        device: str,
        generator: torch.Generator,
    ) -> tuple[Tensor, ...]:
        seed = int(torch.randint(2**31, (), generator=generator)) if recipe else None
        return (data.inputs(rows, seed),)

    def inference_size(self, device: str) -> int:
        return _AT_ONCE

    def typical_batch(self) -> tuple[Tensor, ...]:
        return (self.kind.zeros(2),)

    def export(self) -> tuple[Sequence[GraphInput], Processing]:
        draw = partial(torch.randint, 2) if self.kind.whole else torch.rand
        steps = Processing(("Make each input as your Dataset does, and stack them.",))
        return [GraphInput("inputs", (BATCH, *self.kind.shape), draw)], steps

    def metadata(self, examples: Examples[Items], rows: np.ndarray) -> pd.DataFrame:
        moments = [np.stack([x.mean(1), x.std(1)], 1) for x in _flattened(examples.inputs, rows)]
        names = ["input mean", "input spread"]
        return pd.DataFrame(np.concatenate(moments), columns=names, dtype=float)

    def embed(self, examples: Examples[Items], rows: np.ndarray) -> np.ndarray:
        """Tokens have no distance, so each counts only as the same or another."""
        parts = _flattened(examples.inputs, rows)
        if self.kind.whole:
            parts = (np.sin(x * np.float32(12.9898)) * 2**0.5 for x in parts)
        return np.concatenate([image_stats.random_projection(x) for x in parts])

    def preview(self, examples: Examples[Items], rows: np.ndarray) -> list[Shown]:
        parts = _flattened(examples.inputs, rows)
        return [Shown("text", _format_values(row)) for part in parts for row in part]


def _flattened(items: Items, rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, max(len(rows), 1), _AT_ONCE):
        inputs = items.inputs(rows[start : start + _AT_ONCE])
        yield inputs.float().reshape(len(inputs), np.prod(inputs.shape[1:], dtype=int)).numpy()


def _format_values(values: np.ndarray) -> str:
    rest = " …" if len(values) > _SHOWN_VALUES else ""
    return " ".join(f"{value:.4g}" for value in values[:_SHOWN_VALUES]) + rest
