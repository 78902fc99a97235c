"""A memory of a table's training rows, for a new row whose inputs equal those of some of them.

Where rows repeat, their labels often agree more than any smooth model explains. Such a row's
prediction is then the mean of those labels and of the model's own, which counts as ``strength``
labels: a nearest neighbour at distance zero, shrunk as in a beta-binomial model.

The ensemble is chosen and measured without it, since no row of train or dev recalls another there.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.core.graphs import Processing
from rung.core.records import Finding
from rung.data.schema import Features, Field
from rung.metrics import head_columns
from rung.models.ensemble_export import EnsembleModule
from rung.nets.bins import evenly_spaced
from rung.nets.forest import KeyIndex
from rung.targets.labels import Targets
from rung.task import Ensemble

_PRIME, _STEPS = 2**31 - 1, 2**14  # the steps of a scaled unit within which numbers are equal
_MIN_SHARE, _MIN_REPEATED, _MAX_CELLS = 0.02, 30, 4_000_000
_MAX_TRIED, _SIGNIFICANCE = 4_000, 3.0  # rows; standard errors
_STRENGTHS = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4)  # The least leaves room for a match by chance.
_CELLS_AT_ONCE = 100_000
_PREFIX = "repeats."
GUARD = Processing(
    (
        "Guard these files as you would the training data. They hold each training row's label, "
        "under a hash of its inputs.",
    )
)

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Trains a quick model on the first rows, and predicts the second."""


class Repeats(nn.Module):
    """The training rows' hashes, each with the count and the sum of its labels.

    A label has a prediction's columns: one-hot classes, or a number in its own units.
    """

    factors: Tensor  # [numbers + categories, 2], of two hashes; 0 for a column that is left out
    totals: Tensor  # [rows + 1, 1 + width], with zeros last, for a row that is unknown
    strength: Tensor

    def __init__(self, factors: Tensor, keys: Tensor, totals: Tensor, strength: Tensor) -> None:
        super().__init__()
        self.index = KeyIndex(keys)
        for name, tensor in (("factors", factors), ("totals", totals), ("strength", strength)):
            self.register_buffer(name, tensor)

    def tensors(self) -> dict[str, Tensor]:
        return self.state_dict(prefix=_PREFIX)

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        names = [_PREFIX + name for name in ("factors", "index.keys", "totals", "strength")]
        if tensors.keys().isdisjoint(names):
            return None
        if missing := [name for name in names if name not in tensors]:
            raise RungError(f"The stored weights lack {missing[0]}.")
        return cls(*(tensors[name] for name in names))

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """The totals of each row."""
        places = self.index(_hashes(numbers, codes, self.factors))
        return self.totals.index_select(0, places[:, 0])

    def recall(self, features: Features, rows: np.ndarray) -> np.ndarray:
        """The totals of ``rows``, with none for a row whose own label is among them."""
        totals = self(*map(torch.from_numpy, features.of(rows))).numpy()
        if features.memorised is not None:
            totals[features.memorised[rows]] = 0
        return totals

    def blend(self, predictions: np.ndarray, totals: np.ndarray) -> np.ndarray:
        return _blend(predictions, totals, float(self.strength))


def _blend(predictions: Any, totals: Any, strength: float) -> Any:
    """For arrays or tensors. A row with no count keeps its prediction to the bit."""
    counts, sums = totals[:, :1], totals[:, 1:]
    return predictions + (sums - counts * predictions) / (counts + strength)


def _hashes(numbers: Tensor, codes: Tensor, factors: Tensor) -> Tensor:
    """``[n, 1]`` keys of 62 bits. No step overflows, so ONNX comes to the same."""
    cells = torch.cat([(numbers * _STEPS).round().long(), codes.long()], 1)
    halves = ((cells[:, :, None] * factors) % _PRIME).sum(1) % _PRIME
    return halves[:, :1] * _PRIME + halves[:, 1:]


def fit_repeats(
    fields: Sequence[Field],
    features: Features,
    target: Targets,
    truth: np.ndarray,
    rows: np.ndarray,
    predict: Predict,
) -> tuple[Repeats, Finding] | None:
    """The memory of the labelled ``rows``, if it clearly helps a quick model on their repeats."""
    spans = head_columns(target.heads)
    if len(rows) * (features.width + spans[-1].stop) > _MAX_CELLS or any(f.of for f in fields):
        return None
    # A rare level's numbers differ from fold to fold, and its code tells it apart anyway.
    used = [not field.rare for field in fields for _ in field.scalers]
    used += [True] * features.codes.shape[1]
    draws = np.random.default_rng(0).integers(1, _PRIME, (len(used), 2))
    factors = torch.from_numpy(draws * np.array(used)[:, None])
    blocks = np.array_split(rows, 1 + len(rows) * features.width // _CELLS_AT_ONCE)
    cells = (map(torch.from_numpy, features.of(block)) for block in blocks)
    hashes = torch.cat([_hashes(numbers, codes, factors) for numbers, codes in cells])[:, 0].numpy()
    keys, owners, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    repeated = counts[owners] > 1
    if repeated.sum() < max(_MIN_REPEATED, _MIN_SHARE * len(rows)):
        return None
    labels = np.ones((len(rows), 1 + spans[-1].stop))
    for head, span, column in zip(target.heads, spans, truth[rows].T, strict=True):
        one_hot = column[:, None] == np.arange(len(head.classes))
        labels[:, 1:][:, span] = one_hot if head.classes else column[:, None]
    totals = np.zeros((len(keys) + 1, labels.shape[1]))
    np.add.at(totals, owners, labels)
    others = totals[owners] - labels
    if (strength := _strength(target, truth, rows, owners, others, predict)) is None:
        return None
    message = (
        f"{repeated.mean():.0%} of the training rows have the inputs of another, and their labels "
        "agree more than a model explains. So a new row that equals training rows is drawn towards "
        "their labels. The training rows' own scores make no use of that."
    )
    note = Finding("input", "note", "repeated rows", message, "--model mlp or trees turns it off.")
    tensors = map(torch.tensor, (keys, totals, strength))
    return Repeats(factors, *tensors), note


def _strength(
    target: Targets,
    truth: np.ndarray,
    rows: np.ndarray,
    owners: np.ndarray,
    others: np.ndarray,
    predict: Predict,
) -> float | None:
    """The strength with the lowest loss where each repeated row recalls only the ``others``.

    Rows of equal ``owners`` are held out together. ``None`` if no strength is a clear gain.
    """
    places, predictions = [], []
    for half in (0, 1):
        held_out = (others[:, 0] > 0) & (owners % 2 == half)
        train, tried = (
            part[evenly_spaced(len(part), _MAX_TRIED)]
            for part in (np.flatnonzero(~held_out), np.flatnonzero(held_out))
        )
        if not (len(train) and len(tried)):
            return None
        places.append(tried)
        predictions.append(predict(rows[train], rows[tried]))
    tried, plain = np.concatenate(places), np.concatenate(predictions)
    labels = truth[rows[tried]]
    losses = [target.losses(labels, _blend(plain, others[tried], k)) for k in _STRENGTHS]
    best = int(np.argmin(np.sum(losses, axis=1)))
    gains = np.bincount(owners[tried], target.losses(labels, plain) - losses[best])
    return _STRENGTHS[best] if gains.sum() > _SIGNIFICANCE * np.linalg.norm(gains) else None


class EnsembleWithRepeats(nn.Module):
    """An ensemble and its memory as one network, for export."""

    def __init__(self, model: Ensemble, target: Targets, repeats: Repeats) -> None:
        super().__init__()
        self.ensemble, self.repeats = EnsembleModule(model, target, None), repeats
        self.strength = float(repeats.strength)
        self.heads = [(head, column) for column in target.targets for head in column.heads]
        self.spans = head_columns(target.heads)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        outputs, totals = self.ensemble(numbers, codes)[0], self.repeats(numbers, codes)
        counts, sums, parts = totals[:, :1], totals[:, 1:], []
        pieces = outputs.double().split([head.width for head, _ in self.heads], 1)
        for (head, column), span, piece in zip(self.heads, self.spans, pieces, strict=True):
            own = torch.cat([counts, sums[:, span]], 1)
            if not head.classes:
                amounts = _blend(piece * column.scale + column.mean, own, self.strength)
                parts.append((amounts - column.mean) / column.scale)
                continue
            binary = head.kind == "binary"
            logits = torch.cat([0 * piece, piece], 1) if binary else piece
            logs = _blend(logits.softmax(1), own, self.strength).log()
            parts.append(logs[:, 1:] - logs[:, :1] if binary else logs)
        return torch.where(counts > 0, torch.cat(parts, 1).float(), outputs)
