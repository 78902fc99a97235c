"""Predictions as JSON: the columns that ``predict`` writes, with probabilities by class."""

from collections.abc import Callable
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd

from rung import metrics
from rung.data.targets import TargetColumn
from rung.targets.labels import Targets
from rung.task import Target
from rung.workflows.predict.attributions import HEATMAP
from rung.workflows.predict.embeddings import EMBEDDING, NOVELTY, OUT_OF_DISTRIBUTION
from rung.workflows.predict.ranges import OUT_OF_RANGE

Output = dict[str, Any]
_TYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}
_SET, _INTERVAL = {"set": "array"}, {"low": "number", "high": "number"}
_CLASSES_SHOWN = 200


class _TargetFormatter:
    """The JSON of one target.

    ``heads`` is its span of the chosen answers, and ``columns`` that of the predictions.
    """

    def __init__(self, target: TargetColumn, heads: slice, columns: slice) -> None:
        self.target, self.heads = target, heads
        start, step = (columns.start + 1, 2) if target.kind == "labels" else (columns.start, 1)
        self.places = [
            (str(label), start + step * index)
            for label, index in sorted((label, i) for i, label in enumerate(target.classes))
        ]

    def prediction(self, chosen: list[float]) -> Any:
        target, answers = self.target, chosen[self.heads]
        if target.kind == "labels":
            pairs = zip(target.classes, answers, strict=True)
            return target.separator.join(str(label) for label, listed in pairs if listed)
        return answers[0] if target.kind == "number" else target.classes[int(answers[0])]

    def probabilities(self, values: list[float]) -> dict[str, float]:
        return {label: values[place] for label, place in self.places}

    def region(self, covering: list[np.ndarray], row: int) -> Output:
        """An interval, or the classes or labels that cannot be ruled out."""
        target, regions = self.target, [head[row] for head in covering[self.heads]]
        if target.kind == "number":
            low, high = np.clip(regions[0], target.low, target.high).tolist()
            return {"low": low, "high": high}
        possible = [region[1] for region in regions] if target.kind == "labels" else regions[0]
        return {"set": list(compress(target.classes, possible))}

    def schemas(self) -> tuple[dict[str, Any], dict[str, Any]]:
        target, classes = self.target, self.target.classes
        schema: dict[str, Any] = {"type": "number" if target.kind == "number" else "string"}
        if target.kind == "category":
            schema = {"enum": classes} if len(classes) <= _CLASSES_SHOWN else {}
        share = {"type": "number", "minimum": 0, "maximum": 1}
        named = {label: share for label, _ in self.places[:_CLASSES_SHOWN]}
        return schema, {"type": "object", "properties": named, "additionalProperties": share}


class _TargetsFormatter:
    """The JSON of classes and numbers, without pandas.

    With several targets, each key holds an object by target.
    """

    def __init__(self, answers: Targets) -> None:
        self.answers, self.by_name, start = answers, dict[str, _TargetFormatter](), 0
        columns = metrics.head_columns(answers.heads)
        for target in answers.targets:
            heads = slice(start, start := start + len(target.heads))
            span = slice(columns[heads][0].start, columns[heads][-1].stop)
            self.by_name[target.name] = _TargetFormatter(target, heads, span)
        self.classed = {name: target for name, target in self.by_name.items() if target.places}
        self.only = next(iter(self.by_name)) if len(self.by_name) == 1 else None

    def __call__(self, predictions: np.ndarray, coverage: float | None) -> list[Output]:
        decision, heads = self.answers.decision, self.answers.heads
        chosen = metrics.chosen(decision, heads, predictions)
        outputs = list(map(self._output, chosen.tolist(), predictions.tolist()))
        if coverage is not None:
            covering = metrics.covering(decision, heads, predictions, coverage)
            for (row, output), (name, target) in product(enumerate(outputs), self.by_name.items()):
                for key, part in target.region(covering, row).items():
                    by_target = output.get(key, {}) | {name: part}
                    output[key] = by_target if self.only is None else part
        for name, target in self.by_name.items() if decision.quantiles else ():
            levels = (
                {} if target.places else self.answers.quantiles(predictions, target.heads.start)
            )
            for row, output in enumerate(outputs if levels else ()):
                part = {level: float(values[row]) for level, values in levels.items()}
                by_target = output.get("quantiles", {}) | {name: part}
                output["quantiles"] = by_target if self.only is None else part
        return outputs

    def _output(self, chosen: list[float], values: list[float]) -> Output:
        output = {"prediction": {name: t.prediction(chosen) for name, t in self.by_name.items()}}
        if self.classed:
            output["probabilities"] = {
                name: target.probabilities(values) for name, target in self.classed.items()
            }
        return output if self.only is None else {k: v[self.only] for k, v in output.items()}

    def properties(self) -> dict[str, Any]:
        schemas = {"prediction": {name: t.schemas()[0] for name, t in self.by_name.items()}}
        if self.classed:
            schemas["probabilities"] = {name: t.schemas()[1] for name, t in self.classed.items()}
        for name, target in self.by_name.items():
            for key, kind in (_SET if target.places else _INTERVAL).items():
                schemas.setdefault(key, {})[name] = {"type": kind, "description": "With coverage."}
            if self.answers.decision.quantiles and not target.places:
                by_level = {"type": "object", "additionalProperties": {"type": "number"}}
                schemas.setdefault("quantiles", {})[name] = by_level
        return {
            key: {"type": "object", "properties": parts} if self.only is None else parts[self.only]
            for key, parts in schemas.items()
        }


def output_formatter(answers: Target) -> Callable[[np.ndarray, float | None], list[Output]]:
    """A function from calibrated predictions, and any coverage, to a JSON object for each."""
    if isinstance(answers, Targets):
        return _TargetsFormatter(answers)

    def format_outputs(predictions: np.ndarray, coverage: float | None) -> list[Output]:
        frame = answers.frame(predictions, coverage)
        return frame.astype(object).where(frame.notna(), None).to_dict("records")

    return format_outputs


def properties_of(answers: Target, sample: np.ndarray) -> dict[str, Any]:
    """The JSON Schema of each key. ``sample`` holds any predictions, or none."""
    if isinstance(answers, Targets):
        return _TargetsFormatter(answers).properties()
    return {str(name): _schema(cells) for name, cells in answers.frame(sample).items()}


def table_properties(heads: int) -> dict[str, Any]:
    """The JSON Schema of the keys that only a table's results may have."""
    number = {"type": "number"}
    reason = {"column": {"type": "string"}, "value": {}, "effect": number}
    keys: dict[str, Any] = {
        "explained": {"description": "The class whose probability is explained."},
        "baseline": number,
        "reasons": _array({"type": "object", "properties": reason}),
        "effects": {"type": "object", "additionalProperties": number},
    }
    return _by_name(keys, heads) | {OUT_OF_RANGE: _array({"type": "string"})}


def media_properties(kind: str, targets: int, has_novelty: bool) -> dict[str, Any]:
    """The JSON Schema of the keys that the results for an image, a text or a sound may have."""
    number = {"type": "number"}
    part = {"type": "object", "properties": {"part": {"type": "string"}, "effect": number}}
    keys: dict[str, Any] = {"explained": {"description": "The class that is explained."}}
    if kind != "image":
        keys |= {"reasons": _array(part), "effects": _array(part)}
    if kind != "text":
        keys[HEATMAP] = _array(_array(number))
    scores = {NOVELTY: number, OUT_OF_DISTRIBUTION: {"type": "boolean"}} if has_novelty else {}
    return _by_name(keys, targets) | scores | {EMBEDDING: _array(number)}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _by_name(keys: dict[str, Any], count: int) -> dict[str, Any]:
    """With several heads or targets, each key holds an object by their names."""
    by_name = {key: {"type": "object", "additionalProperties": part} for key, part in keys.items()}
    return by_name if count > 1 else keys


def _schema(cells: pd.Series) -> dict[str, Any]:
    if cells.dtype.kind in _TYPES:
        return {"type": [_TYPES[cells.dtype.kind], "null"]}
    if len(cells) and isinstance(cells.iloc[0], list):
        return {"type": "array"}
    return {} if cells.dtype == object else {"type": ["string", "null"]}
