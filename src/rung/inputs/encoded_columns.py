"""A table's columns of text, images or sound, through the frozen encoders of those tasks.

Each column becomes scores, as its n-grams alone would: the outputs of a linear model on the
encoder's features, which a training row gets from the folds that it is not in. A text's scores are
a weighted sum of those and its n-grams'.
"""

import base64
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rung.core.errors import RungError
from rung.core.graphs import ExportSpec, Graph, Processing
from rung.core.records import Finding, Role
from rung.data.images import IMAGES
from rung.data.media.locating import Home
from rung.data.media.medium import Medium
from rung.data.sound.medium import SOUND
from rung.data.table import Column, Table
from rung.data.text.ngrams import Ngrams
from rung.data.trees import Folder
from rung.inputs.pretrained import PretrainedInput
from rung.inputs.table.table_levels import Responses
from rung.inputs.table.table_text import FOLDS, MAX_SCORES, TextScores, fit_shares, linear_solver
from rung.nets.hub import below
from rung.nets.transfer import Backbone, TransferModel
from rung.settings import Settings
from rung.targets.labels import Targets
from rung.task import Examples, PriorRun, Raw, State
from rung.training.devices import resolve_device

Kind = Literal["text", "image", "sound"]
MEDIA: dict[Kind, Medium] = {"image": IMAGES, "sound": SOUND}
_INPUTS = {
    "text": ("text.whole", "TextInput"),
    "image": ("image.input", "ImageInput"),
    "sound": ("sound.whole", "ClipInput"),
}
_STORED_AS = "encoders"
_MIN_GAIN = 0.02
"""The share of a text's loss that its encoder must save, to be worth its size and its time."""
_FILES_AT_ONCE = 256
_SCORING = (
    "Each entry of `encoders` has a `graph`, which takes the text or the file of its `column` and "
    "gives `scores`. An empty cell has scores of 0. Add them to those of the column's entry of "
    "`texts`, if it has one: the sum is the columns that the entry `gives`."
)


def _input_class(kind: Kind) -> Any:
    module, name = _INPUTS[kind]
    return getattr(import_module(f"rung.inputs.{module}"), name)


def encoder_settings(settings: Settings, frozen: bool = True) -> Settings:
    """The settings of a column's encoder. The table's own are for its networks."""
    keys = ("device", "seed", "compute", "budget", "require")
    shared = {key: getattr(settings, key) for key in keys}
    if isinstance(chosen := settings.given().get("pretrained"), bool):
        shared["pretrained"] = chosen
    return Settings(**shared).changed(frozen=True) if frozen else Settings(**shared)


def stored_encoders(prior: PriorRun | None, settings: Settings) -> dict[str, tuple[Kind, PriorRun]]:
    """For each column that a stored run encoded: its kind, and its part of that run."""
    if prior is None:
        return {}
    given, data = encoder_settings(settings).given(), prior.state.data
    return {
        name: (kind, PriorRun(_own_state(prior.state, name), given))
        for name, (kind, _) in data.get(_STORED_AS, {}).items()
    }


def _own_state(state: State, name: str) -> State:
    prefix = f"text.{list(state.data['texts']).index(name)}.backbone."
    return State(state.data[_STORED_AS][name][1], below(state.tensors, prefix))


def may_name_paths(source: Any) -> bool:
    """Only a table's file or a DataFrame may, since a server's rows are neither."""
    return isinstance(source, pd.DataFrame | str | os.PathLike)


def files_of(cells: Sequence[str], medium: Medium, source: Any) -> list[Any]:
    """Each cell's file, or None. Rows that may not name paths hold the files in base64."""
    if isinstance(source, pd.DataFrame):
        return list(Home(medium, Folder(Path.cwd())).locate(cells))
    if may_name_paths(source):
        path = Path(source).expanduser()
        return list(Home.of(medium, Folder(path.parent), path.name).locate(cells))
    if named := next(filter(medium.is_path, cells), None):
        raise RungError(
            f"{named[-200:]!r} is a path, and rung opens those only in a DataFrame or in a table's "
            "file. Give pandas.DataFrame(rows) to predict, or put each file in its cell, in base64."
        )
    return [_from_base64(cell) for cell in cells]


def _from_base64(cell: str) -> bytes | None:
    try:
        return base64.b64decode("".join(cell.rpartition(";base64,")[2].split()), validate=True)
    except ValueError:
        return None


@dataclass(frozen=True, eq=False)
class ColumnCells:
    """A column as its own task has read it. ``raw`` has the ``rows`` whose cells are filled."""

    kind: Kind
    raw: Raw
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class ColumnFeatures:
    """A column's fitted input, and the features of all rows. Those of an empty cell are 0."""

    kind: Kind
    input: PretrainedInput
    features: np.ndarray

    @classmethod
    def fit(
        cls,
        cells: ColumnCells,
        examples: Examples,
        train: np.ndarray,
        target: Targets,
        settings: Settings,
    ) -> Self | None:
        """Fit the input on the rows ``train``. It takes two filled cells among them."""
        raw, rows, labels = cells.raw, cells.rows, examples.labels
        if len(known := np.flatnonzero(np.isin(rows, train) & raw.usable)) < 2:
            return None
        assert examples.truth is not None
        labels = replace(labels, targets=labels.targets[rows], weights=labels.weights[rows])
        own = replace(raw.examples(), truth=examples.truth[rows], labels=labels)
        input, own = _input_class(cells.kind).fit(
            raw, own, known, target, encoder_settings(settings)
        )
        features = np.zeros((len(examples.ids), input.backbone.width), np.float32)
        features[rows] = input.features(own, np.arange(len(rows)), "cpu") * raw.usable[:, None]
        return cls(cells.kind, input, features)


@dataclass(frozen=True, eq=False)
class EncodedScores(TextScores):
    """A linear model on a column's encoded cells, ``encoder_weights`` ``[features, scores]``.

    Those of a text are added to ``share`` times its n-grams' scores. A file has no n-grams.
    """

    kind: Kind
    input: PretrainedInput
    encoder_weights: np.ndarray
    share: float

    @cached_property
    def names(self) -> list[str]:
        count = self.weights.shape[1]
        numbers = (f" {n + 1}" if count > 1 else "" for n in range(count))
        return [f"{self.name} ({self.kind} score{number})" for number in numbers]

    def role(self) -> Role:
        return replace(self.input.roles()[0], name=self.name)

    def tensors(self, place: int) -> dict[str, Tensor]:
        own = {f"backbone.{name}": value for name, value in self.input.state().tensors.items()}
        own |= {"encoder_weights": torch.from_numpy(self.encoder_weights)}
        own |= {"share": torch.tensor(self.share, dtype=torch.float64)}
        return super().tensors(place) | {f"text.{place}.{name}": own[name] for name in own}

    def scores(self, column: Column) -> np.ndarray:
        return self.read(column, None)[0]

    def read(self, column: Column, source: Any) -> tuple[np.ndarray, list[Finding]]:
        """The scores of a column of ``source``, and a note on the files that cannot be read."""
        cells = column.levels
        items = cells if self.kind == "text" else files_of(cells, MEDIA[self.kind], source)
        scores = np.zeros((len(cells) + 1, len(self.names)))
        filled, device = np.flatnonzero([bool(item) for item in items]), self.input.settings.device
        lost = np.array(
            [bool(cell) and not item for cell, item in zip(cells, items, strict=True)], bool
        )
        for start in range(0, len(filled), _FILES_AT_ONCE):
            some = filled[start : start + _FILES_AT_ONCE]
            examples = self.input.read([items[level] for level in some], Targets(()), False, ())[0]
            features = self.input.features(examples, np.arange(len(some)), resolve_device(device))
            scores[some] = features.astype(np.float64) @ self.encoder_weights
            lost[some[list(examples.errors)]] = True
        scores[np.flatnonzero(lost)] = 0
        if self.kind == "text":
            return scores[column.values] + self.share * super().scores(column), []
        return scores[column.values], unreadable_notes(column, np.flatnonzero(lost))


def unreadable_notes(column: Column, levels: np.ndarray) -> list[Finding]:
    """A finding on the rows whose cells, those of ``levels``, give no file that can be read."""
    if not len(rows := np.flatnonzero(np.isin(column.values, levels))):
        return []
    name, cell = column.type.name, column.levels[column.values[rows[0]]]
    message = (
        f"In {len(rows):,} of {len(column.values):,} rows, the file of {name!r} is missing or "
        f"cannot be read, and counts as an empty cell. The first is {cell[:60]!r}."
    )
    return [Finding("input", "warning", name, message)]


def fit_encoded_scores(
    column: ColumnFeatures,
    name: str,
    by_ngrams: tuple[TextScores, np.ndarray] | None,
    tables: Sequence[Table],
    responses: Responses,
    kept: bool,
) -> tuple[EncodedScores, list[np.ndarray]] | None:
    """Fit the scorer of a column, and return it with each table's scores.

    ``by_ngrams`` is a text's scorer with the first table's scores. It stays alone, and this gives
    None, unless the encoder improves on it or a stored run has ``kept`` the encoder.
    """
    train, heads, labels = responses.train, responses.heads, responses.labels
    folds, scale = responses.folds % FOLDS, column.features.shape[1] ** -0.5
    if len(np.unique(folds)) < 2:
        return None
    solve, inputs = linear_solver(heads, labels, train), column.features[train] * np.float32(scale)
    by_fold = {
        fold: scale * solve(inputs[others], others)
        for fold in np.unique(folds)
        if len(others := np.flatnonzero(folds != fold))
    }
    weights = np.mean(list(by_fold.values()), axis=0)
    scores = column.features.astype(np.float64) @ weights
    for fold, fold_weights in by_fold.items():
        scores[train[folds == fold]] = column.features[train[folds == fold]] @ fold_weights
    parts = np.split(scores, np.cumsum([table.rows for table in tables])[:-1])
    shares: tuple[float, ...]
    if by_ngrams is None:
        none = np.zeros((1, min(responses.outputs, MAX_SCORES)), np.float32)
        plain, shares = TextScores(name, Ngrams(1, 0), np.zeros(1, np.float32), none), (0.0, 1.0)
    else:
        plain, first = by_ngrams
        plain = TextScores(name, plain.ngrams, plain.rarity, plain.weights)
        _, alone = fit_shares([first[train]], heads, labels, train)
        shares, together = fit_shares([first[train], scores[train]], heads, labels, train)
        if not kept and together > (1 - _MIN_GAIN) * alone:
            return None
        counted = [first, *(plain.scores(table.columns[name]) for table in tables[1:])]
        parts = [shares[0] * a + shares[1] * b for a, b in zip(counted, parts, strict=True)]
    weights = np.ascontiguousarray(shares[1] * weights, np.float32)
    own = column.kind, column.input, weights, shares[0]
    return EncodedScores(name, plain.ngrams, plain.rarity, plain.weights, *own), parts


def encoders_state(scorers: Iterable[TextScores]) -> State:
    """What a run stores of the encoders, beside their scorers' tensors."""
    encoded = {
        s.name: [s.kind, s.input.state().data] for s in scorers if isinstance(s, EncodedScores)
    }
    return State({_STORED_AS: encoded} if encoded else {})


def restore_scorer(name: str, place: int, state: State, settings: Settings) -> TextScores:
    """The scorer of a stored run's column, with any encoder that it has."""
    plain = TextScores.restored(name, place, state.tensors)
    if name not in state.data.get(_STORED_AS, {}):
        return plain
    kind, own = state.data[_STORED_AS][name][0], below(state.tensors, f"text.{place}.")
    input = _input_class(kind).restore(_own_state(state, name), encoder_settings(settings))
    encoded = kind, input, own["encoder_weights"].numpy(), float(own["share"])
    return EncodedScores(name, plain.ngrams, plain.rarity, plain.weights, *encoded)


def ngram_parts(scorers: Iterable[TextScores]) -> list[TextScores]:
    """For an export: the part of each text's scores that comes from its n-grams."""
    return [
        TextScores(s.name, s.ngrams, s.rarity, s.share * s.weights)
        if isinstance(s, EncodedScores)
        else s
        for s in scorers
        if not isinstance(s, EncodedScores) or s.kind == "text"
    ]


def with_encoder_graphs(spec: ExportSpec, scorers: Sequence[TextScores]) -> ExportSpec:
    """A table's export, with a further graph for each encoded column."""
    graphs, steps, entries, files = [], [_SCORING], [], dict[str, Any]()
    for place, scorer in enumerate(s for s in scorers if isinstance(s, EncodedScores)):
        (inputs, own), name = scorer.input.export(), f"encoder-{place}"
        width, count = scorer.encoder_weights.shape
        head = torch.nn.Linear(width, count, bias=False)
        head.weight.data = torch.from_numpy(scorer.encoder_weights).T.contiguous()
        network = TransferModel(cast(Backbone, scorer.input.backbone), head)
        graphs.append(Graph(name, network, tuple(inputs), ("scores",)))
        entries.append({"column": scorer.name, "graph": f"{name}.onnx", "gives": scorer.names})
        entries[-1] |= own.facts
        files |= {f"{name}-{file}": content for file, content in own.files.items()}
        how = " ".join(own.before)
        for file in own.files:
            how = how.replace(f"`{file}`", f"`{name}-{file}`")
        steps.append(f"For `{name}.onnx`, with the facts of its entry: {how}")
    if not graphs:
        return spec
    outside = Processing(tuple(steps), facts={"encoders": entries}, files=files) + spec.outside
    return ExportSpec((*spec.graphs, *graphs), lambda model, *_: spec.wired(model), outside)
