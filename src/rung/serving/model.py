"""One run, ready to answer many requests at once. Each gets what it would have got alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from torch import nn

from rung import progress
from rung.data.plain import Plainness
from rung.errors import RungError
from rung.fit.exported import on_onnx
from rung.fit.inference import Predictor, readable
from rung.fit.ranges import OUT_OF_RANGE, Marked, out_of_range, plain_out_of_range
from rung.nets.own import OWN
from rung.run.folder import Stored
from rung.serving.kinds import kind_of
from rung.serving.log import Purpose
from rung.serving.outputs import Output, properties_of, speller, table_properties
from rung.settings.serving import Extras
from rung.task import Examples, FastPredictor, Tabular
from rung.tasks.feedback import Labelling, labelling_of
from rung.tasks.targets import Targets

Runtime = Literal["onnxruntime", "pytorch"]


def load(stored: Stored, module: nn.Module | None, changes: dict[str, Any]) -> "Model":
    """The one place where a run is loaded to be served."""
    shipped = Predictor.of(stored, module, changes)
    if shipped.model[0].status == "diverged":
        progress.warn(f"The training of {stored.path} diverged, so its answers mean nothing.")
    exported = on_onnx(shipped) if shipped.device == "cpu" else None
    return Model(exported, "onnxruntime", shipped) if exported else Model(shipped, "pytorch")


@dataclass(frozen=True, eq=False)
class PredictionRequest:
    """One request's inputs. Unless they are ``plain``, each bears on how the others are read.

    Those with ``extras`` never count as plain.
    """

    inputs: Sequence[Any]
    plain: bool
    extras: Extras | None = None


@dataclass(frozen=True, eq=False)
class Reply:
    """An entry for each input. One that could not be read has an ``error``, and no value."""

    outputs: list[Output]
    values: list[Any]
    notes: list[str]


class Model:
    """``mark`` names the run in a log. Another threshold or beam width makes another run.

    An export's ``original`` networks give the explanations, which are then those of ``predict``.
    """

    def __init__(
        self, shipped: Predictor, runtime: Runtime, original: Predictor | None = None
    ) -> None:
        self._original = original or shipped
        task, self.path, self.runtime = shipped.task, shipped.stored.path, runtime
        self.shipped, self.answers, self.kind = shipped, shipped.answers, kind_of(task.input_spec())
        self.mark = shipped.stored.digest[:16]
        self._spelled, self._ranges = speller(self.answers), shipped.ranges
        input_spec = self.kind.input_spec
        self._is_plain = Plainness(input_spec.columns if input_spec.kind == "row" else ())
        self._read_rows = task.row_reader() if isinstance(task, FastPredictor) else None
        self._resident = task.resident(shipped.model) if isinstance(task, FastPredictor) else None
        dense = isinstance(task, FastPredictor) and shipped.model[0].recipe.model != OWN
        self._light = bool(self._resident) or (dense and runtime == "onnxruntime")

    def __str__(self) -> str:
        runtime = {"onnxruntime": "ONNX Runtime", "pytorch": "PyTorch"}[self.runtime]
        return f"{self.path} ({runtime}, {self.shipped.device})"

    @property
    def purpose(self) -> Purpose:
        targets = self.answers.targets if isinstance(self.answers, Targets) else ()
        kinds = {one.name: one.kind for one in targets}
        return Purpose(self.shipped.task.name, self.kind.input_spec.kind, dict(kinds))

    @cached_property
    def labelling(self) -> Labelling | None:
        return labelling_of(self.shipped.task, self.shipped.settings)

    @cached_property
    def output_properties(self) -> dict[str, Any]:
        """Asking for them also warms the model up."""
        examples = self.examples([self.kind.blank()])
        own = properties_of(self.answers, self.shipped.values(examples, readable(examples)))
        tabular = isinstance(self.shipped.task, Tabular)
        return own | (table_properties(len(self.answers.heads)) if tabular else {})

    def ask(self, inputs: Sequence[Any], extras: Extras | None = None) -> PredictionRequest:
        if extras and extras.explained:
            self.shipped.check_explainable()
        plain = not extras and self._is_plain(inputs)
        return PredictionRequest(inputs, plain, extras)

    def is_light(self, ask: PredictionRequest) -> bool:
        """Whether it is answered sooner than it could be handed to another thread."""
        return ask.plain and self._light

    def examples(self, inputs: Sequence[Any]) -> Examples:
        return self.shipped.task.examples(self.kind.source(inputs), labelled=False)

    def replies(self, asks: Sequence[PredictionRequest]) -> list[Reply | Exception]:
        """If anything goes amiss with the asks together, each is tried alone."""
        found: dict[PredictionRequest, Reply] = {}
        if len(plain := [ask for ask in asks if ask.plain and ask.inputs]) > 1:
            with suppress(Exception):
                found = self._together(plain)
        return [found.get(ask) or self._attempt(ask) for ask in asks]

    def _attempt(self, ask: PredictionRequest) -> Reply | Exception:
        try:
            return self.reply(ask)
        except Exception as error:
            return error

    def reply(self, ask: PredictionRequest) -> Reply:
        if not ask.inputs:
            return Reply([], [], [])
        if ask.plain and self._read_rows:
            return self._together([ask])[ask]
        examples = self.examples(ask.inputs)
        if not len(rows := readable(examples)):
            raise RungError(next(iter(examples.errors.values())))
        values = self.shipped.values(examples, rows)
        extras = ask.extras or Extras()
        outputs, each = self._spelled(values, extras.coverage), values.tolist()
        if extras.explained:
            reasons = self._original.explain(examples).records(ask.inputs, extras.effects)
            outputs = [one | more for one, more in zip(outputs, reasons, strict=True)]
        warnings = _mark(outputs, out_of_range(self._ranges, self.shipped.task, examples))
        for row, error in sorted(examples.errors.items()):
            outputs.insert(row, {"error": error})
            each.insert(row, None)
        return Reply(outputs, each, [note.message for note in examples.notes] + warnings)

    def _together(self, asks: Sequence[PredictionRequest]) -> dict[PredictionRequest, Reply]:
        """Nothing, where reading has something to say that cannot be traced to one input."""
        inputs = [one for ask in asks for one in ask.inputs]
        examples, notes = (
            self._read_rows(inputs) if self._read_rows else (self.examples(inputs), ())
        )
        if examples.errors or examples.notes:
            return {}
        if self._resident:
            values = self.answers.calibrated(self._resident(examples))
        else:
            values = self.shipped.values(examples, np.arange(len(inputs)))
        outputs, each = self._spelled(values, None), values.tolist()
        found, end = {}, 0
        for ask in asks:
            start, end = end, end + len(ask.inputs)
            own = dict.fromkeys(note for row, note in notes if start <= row < end)
            warnings = _mark(outputs[start:end], plain_out_of_range(self._ranges, ask.inputs))
            found[ask] = Reply(outputs[start:end], each[start:end], [*own, *warnings])
        return found


def _mark(outputs: Sequence[Output], marked: Marked) -> list[str]:
    """Add to ``outputs`` the columns that are out of range, and give the warnings."""
    marks, warnings = marked
    for row, names in marks.items():
        outputs[row][OUT_OF_RANGE] = names
    return [one.message for one in warnings]
