"""Predictions as JSON: the columns that ``predict`` writes, with probabilities by class."""

from collections.abc import Callable
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd

from rung import metrics
from rung.data.targets import Target
from rung.fit.ranges import OUT_OF_RANGE
from rung.task import Answers
from rung.tasks.targets import Targets

Output = dict[str, Any]
_TYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}
_SET, _INTERVAL = {"set": "array"}, {"low": "number", "high": "number"}
_CLASSES_SHOWN = 200


class _OneTarget:
    """``heads`` is its span of the chosen answers, and ``columns`` that of the predictions."""

    def __init__(self, target: Target, heads: slice, columns: slice) -> None:
        self.target, self.heads = target, heads
        start, step = (columns.start + 1, 2) if target.kind == "labels" else (columns.start, 1)
        self.places = [
            (str(label), start + step * index)
            for label, index in sorted((label, i) for i, label in enumerate(target.classes))
        ]

    def prediction(self, chosen: list[float]) -> Any:
        target, own = self.target, chosen[self.heads]
        if target.kind == "labels":
            pairs = zip(target.classes, own, strict=True)
            return target.separator.join(str(label) for label, listed in pairs if listed)
        return own[0] if target.kind == "number" else target.classes[int(own[0])]

    def probabilities(self, values: list[float]) -> dict[str, float]:
        return {label: values[place] for label, place in self.places}

    def covered(self, covering: list[np.ndarray], row: int) -> Output:
        """An interval, or the classes or labels that cannot be ruled out."""
        target, own = self.target, [each[row] for each in covering[self.heads]]
        if target.kind == "number":
            low, high = np.clip(own[0], target.low, target.high).tolist()
            return {"low": low, "high": high}
        possible = [each[1] for each in own] if target.kind == "labels" else own[0]
        return {"set": list(compress(target.classes, possible))}

    def schemas(self) -> tuple[dict[str, Any], dict[str, Any]]:
        target, classes = self.target, self.target.classes
        own: dict[str, Any] = {"type": "number" if target.kind == "number" else "string"}
        if target.kind == "category":
            own = {"enum": classes} if len(classes) <= _CLASSES_SHOWN else {}
        share = {"type": "number", "minimum": 0, "maximum": 1}
        named = {label: share for label, _ in self.places[:_CLASSES_SHOWN]}
        return own, {"type": "object", "properties": named, "additionalProperties": share}


class _OfTargets:
    """Without pandas. With several targets, each key holds an object by target."""

    def __init__(self, answers: Targets) -> None:
        self.answers, self.each, start = answers, dict[str, _OneTarget](), 0
        columns = metrics.head_columns(answers.heads)
        for target in answers.targets:
            heads = slice(start, start := start + len(target.heads))
            own = slice(columns[heads][0].start, columns[heads][-1].stop)
            self.each[target.name] = _OneTarget(target, heads, own)
        self.classed = {name: one for name, one in self.each.items() if one.places}
        self.only = next(iter(self.each)) if len(self.each) == 1 else None

    def __call__(self, predictions: np.ndarray, coverage: float | None) -> list[Output]:
        decision, heads = self.answers.decision, self.answers.heads
        chosen = metrics.chosen(decision, heads, predictions)
        outputs = list(map(self._output, chosen.tolist(), predictions.tolist()))
        if coverage is not None:
            covering = metrics.covering(decision, heads, predictions, coverage)
            for (row, output), (name, one) in product(enumerate(outputs), self.each.items()):
                for key, part in one.covered(covering, row).items():
                    by_target = output.get(key, {}) | {name: part}
                    output[key] = by_target if self.only is None else part
        return outputs

    def _output(self, chosen: list[float], values: list[float]) -> Output:
        output = {"prediction": {name: one.prediction(chosen) for name, one in self.each.items()}}
        if self.classed:
            output["probabilities"] = {
                name: one.probabilities(values) for name, one in self.classed.items()
            }
        return output if self.only is None else {k: v[self.only] for k, v in output.items()}

    def properties(self) -> dict[str, Any]:
        found = {"prediction": {name: one.schemas()[0] for name, one in self.each.items()}}
        if self.classed:
            found["probabilities"] = {name: one.schemas()[1] for name, one in self.classed.items()}
        for name, one in self.each.items():
            for key, kind in (_SET if one.places else _INTERVAL).items():
                found.setdefault(key, {})[name] = {"type": kind, "description": "With coverage."}
        return {
            key: {"type": "object", "properties": own} if self.only is None else own[self.only]
            for key, own in found.items()
        }


def speller(answers: Answers) -> Callable[[np.ndarray, float | None], list[Output]]:
    """From calibrated predictions, and any coverage, to an object for each."""
    if isinstance(answers, Targets):
        return _OfTargets(answers)

    def spelled(predictions: np.ndarray, coverage: float | None) -> list[Output]:
        frame = answers.frame(predictions, coverage)
        return frame.astype(object).where(frame.notna(), None).to_dict("records")

    return spelled


def properties_of(answers: Answers, sample: np.ndarray) -> dict[str, Any]:
    """The JSON Schema of each key. ``sample`` holds any predictions, or none."""
    if isinstance(answers, Targets):
        return _OfTargets(answers).properties()
    return {str(name): _schema(cells) for name, cells in answers.frame(sample).items()}


def table_properties(heads: int) -> dict[str, Any]:
    """The JSON Schema of the keys that only a table's results may have."""
    number = {"type": "number"}
    reason = {"column": {"type": "string"}, "value": {}, "effect": number}
    own: dict[str, Any] = {
        "explained": {"description": "The class whose probability is explained."},
        "baseline": number,
        "reasons": {"type": "array", "items": {"type": "object", "properties": reason}},
        "effects": {"type": "object", "additionalProperties": number},
    }
    if heads > 1:
        own = {key: {"type": "object", "additionalProperties": one} for key, one in own.items()}
    return own | {OUT_OF_RANGE: {"type": "array", "items": {"type": "string"}}}


def _schema(cells: pd.Series) -> dict[str, Any]:
    if cells.dtype.kind in _TYPES:
        return {"type": [_TYPES[cells.dtype.kind], "null"]}
    if len(cells) and isinstance(cells.iloc[0], list):
        return {"type": "array"}
    return {} if cells.dtype == object else {"type": ["string", "null"]}
