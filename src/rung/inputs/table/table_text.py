"""A column of free text among others, turned into scores that the dense net can use.

The scores are the outputs of a linear model of the targets on the text's TF-IDF n-grams: a logit
for each class, or the estimate of a number. As for rare levels, a training row gets them from the
folds that it is not in, so that no row sees its own label. A linear net starts from those outputs,
since it could not learn again from a few examples which score belongs to which class.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rung.core.errors import shell_quote
from rung.core.records import Finding, Head, information_loss
from rung.data.cache import take
from rung.data.schema import Field, Scaler
from rung.data.table import Column, ColumnType, Table
from rung.data.text.ngrams import (
    Ngrams,
    characters_help,
    inverse_document_frequency,
    presence,
    tfidf_weights,
)
from rung.inputs.table.table_views import spans
from rung.nets.bins import evenly_spaced
from rung.nets.dense import DenseNet
from rung.settings import Recipe
from rung.targets.labelled import Supervision
from rung.task import Examples
from rung.training.losses import HeadLoss

FOLDS, MAX_SCORES, MAX_BINNED = 5, 128, 8
MAX_NGRAMS, MAX_WEIGHTS, MAX_ROWS, MAX_OUTPUT_CELLS = 300_000, 4_000_000, 100_000, 20_000_000
_WORDS, _CHARACTERS, _CHARACTERS_FOR_MANY = 2, 6, 4  # the longest n-grams
_PENALTY = {"multiclass": 0.05, "binary": 0.25, "regression": 2.0}  # times half the squared weights
_STEPS = 30
_SHOUTED_WEIGHT = 6  # That one n-gram must count as a word does with all its runs of characters.

Solver = Callable[[sparse.csr_matrix | np.ndarray, np.ndarray], np.ndarray]
"""From the n-grams of some training rows, and their places, to weights ``[n-grams, scores]``."""


@dataclass(frozen=True, eq=False)
class TextScores:
    """A linear model on the TF-IDF n-grams of one text column.

    ``weights`` is ``[n-grams, scores]``, the mean of the folds' models.
    """

    name: str
    ngrams: Ngrams
    rarity: np.ndarray
    weights: np.ndarray

    @classmethod
    def restored(cls, name: str, place: int, tensors: Mapping[str, Tensor]) -> Self:
        """The scorer whose ``tensors`` a run has stored."""
        hashes, rare, weights = (tensors[key].numpy() for key in _keys(place))
        characters, capitals = tensors.get(f"text.{place}.ngrams", torch.zeros(2)).tolist()
        ngrams = Ngrams(_WORDS, int(characters), hashes=hashes, capitals=bool(capitals))
        return cls(name, ngrams, rare, weights)

    def tensors(self, place: int) -> dict[str, Tensor]:
        arrays = self.ngrams.hashes, self.rarity, self.weights
        tensors = dict(zip(_keys(place), map(torch.from_numpy, arrays), strict=True))
        kinds = torch.tensor([self.ngrams.characters, int(self.ngrams.capitals)])
        return tensors | {f"text.{place}.ngrams": kinds}

    @cached_property
    def names(self) -> list[str]:
        count = self.weights.shape[1]
        return [f"{self.name} (text score{f' {n + 1}' if count > 1 else ''})" for n in range(count)]

    def scores(self, column: Column) -> np.ndarray:
        """The scores of each cell of ``column``, as ``[rows, scores]``."""
        counts = presence(self.ngrams.encode([*column.levels, ""]), len(self.ngrams))
        return np.asarray(tfidf_weights(counts, self.rarity) @ self.weights, np.float64)[
            column.values
        ]

    def read(self, column: Column, source: Any) -> tuple[np.ndarray, list[Finding]]:
        """The scores of a column of ``source``, with any notes."""
        return self.scores(column), []

    def added_to(self, table: Table, scores: np.ndarray | None = None) -> Table:
        """``table`` with a column for each score."""
        scores = self.scores(table.columns[self.name]) if scores is None else scores
        new = {
            name: Column(ColumnType(name, "number"), table.store.held(values))
            for name, values in zip(self.names, scores.T, strict=True)
        }
        return replace(table, columns={**table.columns, **new})

    def fields(self, table: Table, train: np.ndarray) -> list[Field]:
        """A field for each score.

        Many scores share one scale, on which together they weigh as much as one column.
        """
        columns = [table.columns[name] for name in self.names]
        rows, few = train[evenly_spaced(len(train))], len(columns) <= MAX_BINNED
        scores = np.array([take(column.values, rows) for column in columns])
        scales = (
            scores.std(axis=1) if few else np.full(len(columns), scores.var(axis=1).sum() ** 0.5)
        )
        return [
            Field(
                column.type,
                (Scaler("value", float(centre), float(scale) or 1.0, few),),
                of=self.name,
            )
            for column, centre, scale in zip(columns, scores.mean(axis=1), scales, strict=True)
        ]


def _keys(place: int) -> list[str]:
    return [f"text.{place}.{part}" for part in ("hashes", "rarity", "weights")]


def _max_rows(outputs: int) -> int:
    return min(MAX_ROWS, MAX_OUTPUT_CELLS // outputs)


def _max_ngrams(outputs: int) -> int:
    return min(MAX_NGRAMS, MAX_WEIGHTS // min(outputs, MAX_SCORES))


def fit_scores(
    column: Column,
    train: np.ndarray,
    folds: np.ndarray,
    outputs: int,
    solve: Solver,
    stored: TextScores | None = None,
) -> tuple[TextScores, np.ndarray] | None:
    """Fit a scorer, and return it with all rows' scores, or None if no texts share an n-gram.

    A ``stored`` scorer is kept, and only the scores of ``train`` are worked out again.
    """
    texts, most = list(column.cells(train)), _max_rows(outputs)
    if stored is None:
        characters = _CHARACTERS if outputs <= MAX_BINNED else _CHARACTERS_FOR_MANY
        blank = Ngrams(_WORDS, characters if characters_help(texts) else 0, capitals=True)
        ngrams = blank.fitted(texts[:: -(-len(texts) // most)], _max_ngrams(outputs))
    else:
        ngrams = stored.ngrams
    folds = folds % FOLDS
    if len(ngrams) == 1 or len(np.unique(folds)) < 2:
        return None
    counts, by_fold = presence(ngrams.encode(texts), len(ngrams)), {}
    idf = inverse_document_frequency(counts)
    idf[ngrams.shouted] *= _SHOUTED_WEIGHT
    inputs = tfidf_weights(counts, idf)
    for fold in np.unique(folds):
        others = np.flatnonzero(folds != fold)
        others = others[:: -(-len(others) // most)]
        by_fold[fold] = solve(inputs[others], others)
    weights = np.ascontiguousarray(sum(by_fold.values()) / len(by_fold), np.float32)
    scorer = stored or TextScores(column.type.name, ngrams, idf, weights)
    # A new text is scored by n-grams that two others share. So must a training text be.
    as_new = tfidf_weights(counts, idf * (counts.getnnz(axis=0) > 2))
    scores = scorer.scores(column)
    for fold, fold_weights in by_fold.items():
        scores[train[folds == fold]] = as_new[folds == fold] @ fold_weights
    return scorer, scores


def _decoder(outputs: int) -> Tensor:
    """``[scores, outputs]``. Very many outputs share the scores, each along a random direction."""
    if outputs <= MAX_SCORES:
        return torch.eye(outputs)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (MAX_SCORES, outputs))
    return torch.from_numpy(signs / MAX_SCORES**0.5).float()


def _constant_outputs(heads: Sequence[Head], targets: np.ndarray, weights: np.ndarray) -> Tensor:
    """Those of the best constant: the classes' log shares, or 0 for a standardised number."""
    parts = []
    for head, target, weight in zip(heads, targets.T, weights.T, strict=True):
        if head.kind == "regression":
            parts.append(np.zeros(1))
            continue
        logs = np.log(np.bincount(target.astype(int), weight, len(head.classes)) + 1)
        parts.append(np.diff(logs) if head.kind == "binary" else logs - logs.mean())
    return torch.from_numpy(np.concatenate(parts)).float()


class _SparseProduct(torch.autograd.Function):
    """SciPy's product of a sparse matrix and a dense one, which is several times torch's speed."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, inputs: sparse.csr_matrix) -> Tensor:
        ctx.inputs = inputs
        return torch.from_numpy(inputs @ weights.detach().numpy())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.inputs.T @ gradient.numpy()), None


def _minimise(
    start: Tensor,
    outputs_of: Callable[[Tensor], Tensor],
    penalty: float,
    heads: Sequence[Head],
    labels: Supervision,
    rows: np.ndarray,
) -> tuple[Tensor, Tensor]:
    """By L-BFGS, the parameters whose outputs best fit ``rows`` when they are added to those of
    the best constant; and those."""
    targets, weights = labels.targets[rows], labels.weights[rows]
    constant, loss = _constant_outputs(heads, targets, weights), HeadLoss(heads, Recipe())
    parameters = start.requires_grad_()
    optimiser = torch.optim.LBFGS(
        [parameters], max_iter=_STEPS, history_size=5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        outputs = outputs_of(parameters) + constant
        total = loss(outputs, torch.from_numpy(targets), torch.from_numpy(weights)) * targets.size
        total = total + penalty / 2 * parameters.square().sum()
        total.backward()
        return total

    optimiser.step(objective)
    return parameters.detach(), constant


def linear_solver(heads: Sequence[Head], labels: Supervision, train: np.ndarray) -> Solver:
    """A solver by softmax, logistic or ridge regression, as each head needs."""
    decoder = _decoder(sum(head.width for head in heads))
    penalty = max(_PENALTY[head.kind] for head in heads)

    def solve(inputs: sparse.csr_matrix, places: np.ndarray) -> np.ndarray:
        def outputs_of(weights: Tensor) -> Tensor:
            return _SparseProduct.apply(weights, inputs) @ decoder

        start = torch.zeros(inputs.shape[1], len(decoder))
        return _minimise(start, outputs_of, penalty, heads, labels, train[places])[0].numpy()

    return solve


def fit_shares(
    scores: Sequence[np.ndarray], heads: Sequence[Head], labels: Supervision, rows: np.ndarray
) -> tuple[tuple[float, ...], float]:
    """The weights with which the sum of some ``scores`` of ``rows`` fits best, and its loss."""
    outputs = torch.from_numpy(np.stack(scores)).float() @ _decoder(sum(h.width for h in heads))
    mix = partial(torch.tensordot, b=outputs, dims=1)
    shares, constant = _minimise(
        torch.ones(len(scores)) / len(scores), mix, 1.0, heads, labels, rows
    )
    batch = labels.batch((), rows)
    loss = HeadLoss(heads, Recipe())(mix(shares) + constant, batch.targets, batch.weights)
    return tuple(shares.tolist()), float(loss)


def ridge_solver(response: np.ndarray) -> Solver:
    """A solver for stored runs whose scores are ridge regressions of ``response``."""
    from sklearn.linear_model import Ridge

    def solve(inputs: sparse.csr_matrix, places: np.ndarray) -> np.ndarray:
        ridge = Ridge(1.0, fit_intercept=False, solver="sparse_cg", tol=1e-3)
        return ridge.fit(inputs, response[places]).coef_.reshape(-1, inputs.shape[1]).T

    return solve


def start_from_scores(
    network: DenseNet,
    fields: Sequence[Field],
    heads: Sequence[Head],
    examples: Examples,
    rows: np.ndarray,
) -> DenseNet:
    """Make a net with no hidden layer predict by the texts alone, each with its best weight."""
    rows, decoder = rows[evenly_spaced(len(rows))], _decoder(network.outputs)
    numbers, labels = torch.from_numpy(take(examples.inputs.numbers, rows)), examples.labels
    texts: dict[str, list[tuple[int, float]]] = {}
    for field, span, _ in spans(fields):
        if field.of:
            texts.setdefault(field.of, []).append((span.start, field.scalers[0].scale))
    maps = torch.zeros(len(texts), numbers.shape[1], network.outputs)
    for own_map, scores in zip(maps, texts.values(), strict=True):
        places, scales = zip(*scores, strict=True)
        own_map[list(places)] = torch.tensor(scales)[:, None] * decoder
    outputs = numbers @ maps  # [texts, rows, outputs]
    shares, constant = _minimise(
        torch.ones(len(texts)),
        lambda factors: torch.tensordot(factors, outputs, 1),
        1.0,
        heads,
        labels,
        rows,
    )
    with torch.no_grad():
        network.first.weight.zero_()
        network.first.weight[: numbers.shape[1]] = torch.tensordot(shares, maps, 1)
        network.first.bias.copy_(constant)
    return network


def loss_notes(scorer: TextScores, rows: int, outputs: int) -> list[Finding]:
    """Findings on the information that a text's scores lose, with so many training rows."""
    name = scorer.name
    advice = f"To model the text alone: --task text --set {shell_quote(f'text_column={name}')}"
    messages = []
    if outputs > MAX_SCORES:
        messages.append(f"The text {name!r} gives {MAX_SCORES} scores for {outputs:,} outputs.")
    if len(scorer.ngrams.hashes) == _max_ngrams(outputs):
        messages.append(
            f"Only the {_max_ngrams(outputs):,} commonest n-grams of {name!r} are read."
        )
    if (most := _max_rows(outputs)) < rows * (FOLDS - 1) / FOLDS:
        messages.append(
            f"The scores of {name!r} were fitted on at most {most:,} of {rows:,} texts."
        )
    return [information_loss(name, message, advice) for message in messages]
