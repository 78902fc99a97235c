"""ONNX-friendly equivalents of rung's own layers, which are only ever traced.

They have no loop over a sequence, no shape that depends on values, and few nodes.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from rung.nets.dense import TableLayer
from rung.nets.forest import KeyIndex, LevelStatistics, TreeEnsemble
from rung.nets.text.cells import Cell, OneGate
from rung.nets.text.classifiers import Bag
from rung.nets.text.embedding import PAD

_GATE_ORDERS = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}
"""ONNX's gates, by their places in torch."""
_WIDE_OPEN = 30.0
_ML, _ML_OPSET, _MARK = "ai.onnx.ml", 3, "options"


class FusedCell(nn.Module):
    """A recurrent cell as one of ONNX's three operators: RNN, GRU or LSTM."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.width, self.state_width, unit = cell.width, cell.state_width, cell.unit
        if isinstance(unit, OneGate):
            self.operator, parts = "GRU", _as_gru(unit)
        else:
            self.operator = type(unit).__name__
            order = _GATE_ORDERS[self.operator]
            parts = [p.unflatten(0, (len(order), -1))[order] for p in unit.all_weights[0]]
        self.from_input, self.from_state, self.biases = (
            nn.Parameter(part.flatten(0, 1)[None]) for part in (*parts[:2], torch.cat(parts[2:]))
        )

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        count, length, halves = x.shape[0], x.shape[1], self.state_width // self.width
        starts = () if state is None else state[None].chunk(halves, dim=2)
        options: dict[str, Any] = {"hidden_size": self.width}
        if self.operator == "GRU":
            options["linear_before_reset"] = 1
        outputs, *ends = torch.onnx.ops.symbolic_multi_out(
            self.operator,
            [x.transpose(0, 1), self.from_input, self.from_state, self.biases, None, *starts],
            options,
            dtypes=[x.dtype] * (1 + halves),
            shapes=[(length, 1, count, self.width), *[(1, count, self.width)] * halves],
        )
        return outputs[:, 0].transpose(0, 1), torch.cat(ends, 2)[0]


def _as_gru(unit: OneGate) -> list[Tensor]:
    """A GRU never resets if that gate is wide open, and its other gate says what to keep."""

    def gates(both: Tensor, reset: float = 0.0) -> Tensor:
        candidate, gate = both.chunk(2)
        return torch.stack([-gate, torch.full_like(gate, reset), candidate])

    bias = gates(unit.from_input.bias, _WIDE_OPEN)
    return [gates(unit.from_input.weight), gates(unit.from_state.weight), bias, 0 * bias]


class FlatTableLayer(nn.Module):
    """A ``TableLayer`` in few nodes.

    One product for all numbers and one look-up for all categories. Each column's scale is in the
    weights, and the pieces' centres in the bias.
    """

    def __init__(self, layer: TableLayer) -> None:
        super().__init__()
        layout, self.soft_clip = layer.layout, layer.soft_clip
        numbers, binned = layout.numbers, torch.tensor(layer.binned, dtype=torch.long)
        levels = torch.tensor(layout.levels, dtype=torch.long)
        owners = [torch.arange(numbers), binned.repeat_interleave(layer.bins)]
        owners.append(numbers + torch.repeat_interleave(levels))
        weight: Tensor = layer.weight
        if layer.scale is not None:
            weight = weight * layer.scale[torch.cat(owners), None]
        plain, pieces, rows = weight.split([len(indices) for indices in owners])
        self.plain, self.pieces = nn.Parameter(plain.clone()), nn.Parameter(pieces.clone())
        self.rows = nn.Parameter(torch.cat([rows, torch.zeros(1, weight.shape[1])]))
        self.bias = nn.Parameter(layer.bias - layer.centres.flatten() @ pieces)
        self.binned, self.edges, self.slopes = binned, layer.edges[:, :-1].clone(), layer.slopes()
        self.levels, self.starts = levels, levels.cumsum(0) - levels

    def forward(self, numbers: Tensor, codes: Tensor | None) -> Tensor:
        total: Tensor = self.bias
        if self.plain.shape[0]:
            plain = numbers
            if self.soft_clip:
                plain = numbers.clamp(-1e6, 1e6)
                plain = plain / torch.sqrt(1 + plain * plain / 9)
            total = torch.addmm(total, plain, self.plain)
        if self.pieces.shape[0]:
            risen = (numbers.index_select(1, self.binned)[..., None] - self.edges) * self.slopes
            total = torch.addmm(total, risen.clamp(0, 1).flatten(1), self.pieces)
        if codes is not None and self.levels.shape[0]:
            codes, unknown = codes.long(), self.rows.shape[0] - 1
            places = torch.where((codes >= 0) & (codes < self.levels), codes + self.starts, unknown)
            total = total + nn.functional.embedding(places, self.rows).sum(1)
        return total


class PaddedBag(nn.Module):
    """A ``Bag`` as a plain embedding. Padding is looked up like any n-gram, and is zero."""

    def __init__(self, bag: Bag) -> None:
        super().__init__()
        table = bag.table.weight * bag.scale
        table[PAD] = 0
        self.table, self.bias, self.head = nn.Embedding.from_pretrained(table), bag.bias, bag.head

    def forward(self, ids: Tensor) -> Tensor:
        counts = (ids != PAD).float().sum(1, keepdim=True).clamp(min=1)
        return self.head(self.table(ids).sum(1) / counts.sqrt() + self.bias)


class _LargeOperator(nn.Module):
    """An operator of ``ai.onnx.ml`` with long lists as its ``options``.

    Tracing those would take minutes. So its node is traced with a mark, for ``fill_in_options``.
    """

    options: Callable[[], dict[str, Any]]
    """A function, since the tracer would walk through the lists of a plain attribute."""

    def node(self, name: str, values: Tensor, dtype: torch.dtype, width: int) -> Tensor:
        return torch.onnx.ops.symbolic(
            f"{_ML}::{name}",
            [values],
            {_MARK: id(self)},
            dtype=dtype,
            shape=(values.shape[0], width),
            version=_ML_OPSET,
        )


def fill_in_options(model: Any, traced: nn.Module) -> None:
    """Give the marked nodes of an ONNX ``ModelProto`` the options of the modules that made them."""
    from onnx.helper import make_attribute

    options = {id(m): m.options() for m in traced.modules() if isinstance(m, _LargeOperator)}
    for node in model.graph.node:
        if [attribute.name for attribute in node.attribute] == [_MARK]:
            mark = node.attribute.pop().i
            node.attribute.extend(make_attribute(*option) for option in options[mark].items())


class EncodedKeys(_LargeOperator):
    """A ``KeyIndex`` as ONNX's operator LabelEncoder."""

    def __init__(self, index: KeyIndex) -> None:
        super().__init__()
        keys = index.keys
        self.options = lambda: {
            "keys_int64s": keys.tolist(),
            "values_int64s": list(range(len(keys))),
            "default_int64": len(keys),
        }

    def forward(self, asked: Tensor) -> Tensor:
        return self.node("LabelEncoder", asked, torch.long, asked.shape[1])


class EncodedLevels(nn.Module):
    """A ``LevelStatistics`` that searches with that operator."""

    def __init__(self, statistics: LevelStatistics) -> None:
        super().__init__()
        self.statistics, self.width = statistics, statistics.width
        self.index = EncodedKeys(KeyIndex(statistics.known_keys()))

    def forward(self, codes: Tensor) -> Tensor:
        return self.statistics.values_at(self.index(self.statistics.keys_of(codes)))


class FusedTrees(_LargeOperator):
    """A ``TreeEnsemble`` as ONNX's operator TreeEnsembleRegressor.

    A tree's nodes are its splits, and then the leaves that they lead to.
    """

    def __init__(self, trees: TreeEnsemble) -> None:
        super().__init__()
        self.outputs, owners, sizes = trees.outputs, trees.owners(), trees.bounds.diff().long()
        branches, splits = trees.branches.long(), len(owners)
        children = torch.where(branches < 0, sizes[owners, None] + ~branches, branches)
        leaf_owners = torch.repeat_interleave(sizes + 1)
        leaf_ids = torch.arange(len(leaf_owners)) - (trees.bounds[:-1] - sizes)[leaf_owners]
        leaf_ids -= leaf_owners
        order = torch.cat([owners, leaf_owners]).argsort(stable=True)

        def nodes(of_splits: Tensor, of_leaves: Tensor = 0 * leaf_ids) -> list[Any]:
            return torch.cat([of_splits, of_leaves.to(of_splits)])[order].tolist()

        self.options = lambda: {
            "n_targets": trees.outputs,
            "nodes_treeids": nodes(owners, leaf_owners),
            "nodes_nodeids": nodes(torch.arange(splits) - trees.bounds[owners], leaf_ids),
            "nodes_featureids": nodes(trees.features),
            "nodes_values": nodes(trees.thresholds),
            "nodes_modes": ["BRANCH_LEQ" if node < splits else "LEAF" for node in order.tolist()],
            "nodes_truenodeids": nodes(children[:, 0]),
            "nodes_falsenodeids": nodes(children[:, 1]),
            "target_treeids": leaf_owners.tolist(),
            "target_nodeids": leaf_ids.tolist(),
            "target_ids": trees.targets[leaf_owners].tolist(),
            "target_weights": trees.leaves.tolist(),
        }

    def forward(self, features: Tensor) -> Tensor:
        return self.node("TreeEnsembleRegressor", features, torch.float32, self.outputs)


_EQUIVALENTS: dict[type, Callable[[Any], nn.Module]] = {
    Cell: FusedCell,
    TableLayer: FlatTableLayer,
    Bag: PaddedBag,
    KeyIndex: EncodedKeys,
    LevelStatistics: EncodedLevels,
    TreeEnsemble: FusedTrees,
}


@torch.no_grad()
def with_onnx_layers(network: nn.Module) -> nn.Module:
    """A copy of ``network`` in which each layer that has an ONNX equivalent is replaced by it."""
    twins = {id(m): _EQUIVALENTS[type(m)](m) for m in network.modules() if type(m) in _EQUIVALENTS}
    weights = {id(weight): weight for weight in network.parameters()}
    return deepcopy(network, weights | twins)
