"""Initialising a dense classifier from a run of a deep belief net (DBN) or of one RBM.

The net's upward pass is a stack of sigmoid layers (Hinton and Salakhutdinov, 2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rung.core.errors import RungError, listing, shell_quote
from rung.core.records import Finding
from rung.data.schema import Features, Field
from rung.data.slots import CategorySlots, Slots
from rung.data.table import Column
from rung.inputs.table.table_views import spans
from rung.nets.bins import evenly_spaced
from rung.nets.dense import DenseNet, TableLayer
from rung.run import folder
from rung.settings import Settings
from rung.settings.generative import DBN, RBM

DENSE, _BINS = "mlp", 32


@dataclass(frozen=True, eq=False)
class DbnInit:
    """The pretrained layers of a stored DBN or RBM.

    Each layer is its ``weight[out, in]``, and its ``bias`` for inputs less their ``centre``.
    """

    place: str
    state: dict[str, Any]
    layers: tuple[tuple[Tensor, Tensor, Tensor], ...]

    @classmethod
    def of(cls, stored: folder.Stored, kind: str, settings: Settings) -> Self:
        """Load the layers of a stored run. ``kind`` is ``images`` or ``table``."""
        manifest, place = stored.manifest, str(stored.path)
        (member, *_), given = manifest.members, settings.given()
        if manifest.task != "generative" or member.recipe.model not in (DBN, RBM):
            raise RungError(f"Only a dbn or an rbm starts a classifier, and {place} is neither.")
        if manifest.state["kind"] != kind:
            other = "a table, not from images" if kind == "images" else "images, not from a table"
            raise RungError(f"The run {place} learned from {other}.")
        settled = {"model": DENSE, "hidden": list(member.recipe.hidden)}
        for name, value in (settled | {"image_size": manifest.state.get("size")}).items():
            if given.get(name, value) != value:
                raise RungError(f"The run {place} settles {name}, as {value}. Leave it out.")
        tensors = stored.tensors[member.name]
        stems = [f"layers.{i}." for i in range(len(member.recipe.hidden))]
        layers = (
            (tensors[f"{s}hidden.weight"], tensors[f"{s}hidden.bias"], tensors[f"{s}centre"])
            for s in (stems if member.recipe.model == DBN else [""])
        )
        return cls(place, manifest.state, tuple(layers))

    @property
    def shape(self) -> dict[str, Any]:
        return {"hidden": [len(bias) for _, bias, _ in self.layers], "activation": "sigmoid"}

    def _upper(self) -> dict[str, Tensor]:
        """The weights above the first layer, by their names in a ``DenseNet``.

        There, each layer comes after three other modules.
        """
        weights: dict[str, Tensor] = {}
        for place, (weight, bias, centre) in enumerate(self.layers[1:]):
            name = f"rest.{4 * place + 3}"
            weights |= {f"{name}.weight": weight, f"{name}.bias": bias - weight @ centre}
        return weights

    def for_images(self) -> dict[str, Tensor]:
        """The weights, by their names in an ``ImageNet``."""
        (weight, bias, centre), per_channel = self.layers[0], torch.ones(self.state["channels"])
        first = {"first.weight": weight.T, "first.bias": bias + weight @ (centre.mean() - centre)}
        dense = {f"head.dense.{name}": tensor for name, tensor in (first | self._upper()).items()}
        return dense | {"mean": centre.mean() * per_channel, "std": per_channel}

    def for_tables(self, settings: Settings) -> Settings:
        """``settings`` with the DBN's architecture.

        Pieces follow the net's ranges, and strong decay would erase what it has learned.
        """
        return settings.changed(
            **self.shape | {"bins": _BINS, "weight_decay": 0.01} | settings.fixed()
        )

    @cached_property
    def _columns(self) -> dict[str, tuple[Slots, Tensor]]:
        """Each column's slots, and what each adds to the first layer beyond the column's mean."""
        slots = TypeAdapter(tuple[Slots, ...]).validate_python(self.state["slots"])
        (weight, _, centre), sizes = self.layers[0], [column.count for column in slots]
        per_column = zip(slots, weight.T.split(sizes), centre.split(sizes), strict=True)
        return {
            column.type.name: (column, weights - shares @ weights)
            for column, weights, shares in per_column
        }

    def _knows(self, field: Field) -> bool:
        known = self._columns.get(field.type.name)
        return bool(known and known[0].type.kind == field.type.kind != "labels")

    def notes(self, fields: Sequence[Field], targets: Sequence[str]) -> list[Finding]:
        """Findings on columns that the DBN lacks, and on targets that it was trained on."""
        notes, unknown = [], [field.type.name for field in fields if not self._knows(field)]
        if len(unknown) == len(fields):
            raise RungError(f"The run {self.place} has none of these columns: {listing(unknown)}.")
        if unknown:
            message = f"The run {self.place} has no weights for {listing(unknown)}."
            notes.append(Finding("input", "note", "pretrained", message))
        for name in (name for name in targets if name in self._columns):
            message = (
                f"The run {self.place} learned from the target {name!r}. If it saw these dev and "
                "test rows, their scores may be too good."
            )
            word = shell_quote(name, always=True)
            advice = f"Train it again with --target {word}, which it then leaves out."
            notes.append(Finding("leakage", "warning", name, message, advice))
        return notes

    @torch.no_grad()
    def with_embeddings(
        self, network: DenseNet, fields: Sequence[Field], features: Features, rows: np.ndarray
    ) -> nn.Module:
        """Load the DBN's weights into a table's ``network``.

        A network of another shape, such as a probe's larger one, stays as it is.
        """
        if list(network.recipe.hidden) != self.shape["hidden"]:
            return network
        first, sample = network.first, rows[evenly_spaced(len(rows))]
        numbers, codes = map(torch.from_numpy, features.of(sample))
        first.weight.zero_()
        for field, own_numbers, own_codes in spans(fields):
            if self._knows(field):
                slots, weights = self._columns[field.type.name]
                if isinstance(slots, CategorySlots):
                    places = np.array([i if key else -1 for i, key in enumerate(field.levels)], int)
                    indices = slots.of(Column(field.type, places, field.spellings))
                    first.weight[first.starts[own_codes.start] :][: len(indices)] = weights[indices]
                else:
                    _follow(first, field, own_numbers.start, numbers, slots, weights)
        first.bias.add_(self.layers[0][1] - first(numbers, codes).mean(0))
        network.load_state_dict(self._upper(), strict=False)
        return network


def _follow(
    first: TableLayer, field: Field, place: int, numbers: Tensor, slots: Slots, weights: Tensor
) -> None:
    """Make a number's lines pass through the net's steps. Its value is ``numbers[:, place]``."""
    value = field.scalers[0]

    def at(scaled: Tensor) -> Tensor:
        values = scaled.double().numpy() * value.scale + value.centre
        return weights[slots.of(Column(field.type, values))]

    if place in first.binned:
        column = first.binned.index(place)
        pieces = first.weight[first.layout.numbers + column * first.bins :][: first.bins]
        pieces[:] = at(first.edges[column]).diff(dim=0)
    else:
        ends = torch.stack(numbers[:, place].aminmax())
        first.weight[place] = at(ends).diff(dim=0)[0] / ends.diff().clamp(min=1e-6)
    if field.gaps:
        first.weight[place + 1] = at(torch.tensor([0, torch.nan])).diff(dim=0)[0]
