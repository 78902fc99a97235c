"""A trained run, as Python sees it."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from rung import files, progress
from rung.api.results import REPORT, Evaluated, Results, write_page
from rung.data import pairs
from rung.data.outputs import Output
from rung.errors import RungError, unknown
from rung.exporting.record import Export
from rung.fit import evaluation, exported
from rung.fit.inference import Predictor
from rung.fit.writers import PREDICTIONS, SAMPLES
from rung.records import Finding
from rung.reporting.document import Document
from rung.reporting.page import page
from rung.run import folder
from rung.search.tuning.record import Tuning
from rung.serving.model import Model, load
from rung.settings import Reading, Settings
from rung.settings.parsing import validate_as
from rung.settings.serving import Extras
from rung.settings.text import Sampling
from rung.task import Samples

_OF_PREDICT = ("out", "keep", "coverage", "explain", "effects", "pictures", "overwrite")


class Run(Results):
    """What ``rung.train`` and ``rung.load`` return."""

    def __init__(self, path: str | Path, model: nn.Module | None = None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise RungError(f"A run is a folder or a rung.Run, not a {type(path).__name__}.")
        self._stored, self._module = folder.read(path), model

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same folder."""
        return Run, (self.path.absolute(), self._module)

    @property
    def path(self) -> Path:
        return self._stored.path

    @property
    def tuning(self) -> Tuning | None:
        """The search that ``rung.tune`` made: its winner, its trials, and what mattered."""
        return self._document.tuning

    @cached_property
    def _document(self) -> Document:
        return Document.of(self._stored)

    @cached_property
    def _plain(self) -> Predictor:
        return Predictor.of(self._stored, self._module, {})

    def _shipped(self, reading: dict[str, Any], *arguments: str) -> Predictor:
        """``arguments`` are the caller's own, for which a strange keyword may be a slip."""
        for key in reading.keys() - Settings.model_fields.keys():
            raise unknown("argument", key, [*arguments, "device", *Reading.model_fields])
        if given := {key: one for key, one in reading.items() if one is not None}:
            return Predictor.of(self._stored, self._module, given)
        return self._plain

    def _served(self, changes: dict[str, Any]) -> Model:
        return load(self._stored, self._module, changes)

    @cached_property
    def _at_hand(self) -> Model:
        return self._served({})

    def answer(
        self,
        inputs: Sequence[Any],
        *,
        coverage: float | None = None,
        explain: bool = False,
        effects: bool = False,
    ) -> list[dict[str, Any]]:
        """What the server would say to these rows, texts or files' bytes, with no DataFrame.

        For a few rows of a table it is far quicker than ``predict``, whose keywords it shares.
        """
        model = self._at_hand
        extras = None
        if coverage is not None or explain or effects:
            extras = validate_as(
                Extras, {"coverage": coverage, "explain": explain, "effects": effects}
            )
        reply = model.reply(model.ask(model.kind.parsed(inputs), extras))
        for note in reply.notes:
            progress.warn(note)
        return reply.outputs

    def predict(
        self,
        data: Any,
        *,
        out: str | Path | None = None,
        keep: str | Sequence[str] = (),
        coverage: float | None = None,
        explain: bool = False,
        effects: bool = False,
        pictures: str | Path | None = None,
        overwrite: bool = False,
        **reading: Any,
    ) -> pd.DataFrame:
        """One row for each input, in order, and with a DataFrame's own index.

        ``coverage`` adds conformal sets or intervals, and ``explain`` the columns that moved each
        prediction most, with their values. ``effects`` does that, and adds every column's effect.
        ``pictures`` is a folder for the images with their answers drawn on.
        ``overwrite`` lets ``out`` and ``pictures`` replace files that rung did not write.
        ``reading`` takes ``device``, and the settings of files, of translating and of boxes.
        """
        shipped = self._shipped(reading, *_OF_PREDICT)
        file, drawings = (Output.optional(one, PREDICTIONS, overwrite) for one in (out, pictures))
        table, notes = shipped.predict(
            data, _names(keep), coverage, explain, file, drawings, effects
        )
        _warn(notes)
        framed = isinstance(data, pd.DataFrame) and len(data) == len(table)
        return table.set_axis(data.index) if framed else table

    def predict_parts(
        self,
        data: Any,
        *,
        out: str | Path | None = None,
        keep: str | Sequence[str] = (),
        coverage: float | None = None,
        explain: bool = False,
        effects: bool = False,
        pictures: str | Path | None = None,
        overwrite: bool = False,
        **reading: Any,
    ) -> Iterator[pd.DataFrame]:
        """The rows of ``predict`` in parts, so that those of a large table need not fit in memory.

        ``out`` appears after the last part.
        """
        shipped = self._shipped(reading, *_OF_PREDICT)
        file, drawings = (Output.optional(one, PREDICTIONS, overwrite) for one in (out, pictures))
        notes: Sequence[Finding] = ()
        for table, so_far in shipped.parts(
            data, _names(keep), coverage, explain, file, drawings, effects
        ):
            notes = so_far
            yield table
        _warn(notes)

    def evaluate(self, data: Any, **reading: Any) -> Evaluated:
        """Scores on new labelled data, which may be a pair ``(X, y)``."""
        if pairs.is_table_pair(data):
            data, _ = pairs.joined(data, [target.name for target in self.summary.targets])
        return Evaluated(**vars(evaluation.evaluate(self._shipped(reading), data)))

    def generate(
        self,
        prompt: str = "",
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        device: str | None = None,
        **sampling: Any,
    ) -> Samples:
        """New examples: a list of texts, a DataFrame of rows, or an array of uint8 images.

        ``sampling`` takes ``count`` and ``seed``. Texts begin with ``prompt``, and take ``length``
        in tokens, ``temperature``, ``top_k`` and ``top_p``. A ``vae`` takes ``temperature``, and an
        ``rbm`` or a ``dbn`` its Gibbs ``steps``.
        """
        options = validate_as(Sampling, {"prompt": prompt, **sampling})
        output = Output.optional(out, SAMPLES, overwrite)
        return self._shipped({"device": device}).generate(options, output)

    def export(self, out: str | Path | None = None, *, overwrite: bool = False) -> Export:
        """Write the model as ONNX, into ``export/`` in the run unless ``out`` names a folder."""
        return exported.export(self._plain, destination(out), overwrite)

    def report(
        self, out: str | Path | None = None, *, examples: bool = True, overwrite: bool = False
    ) -> Path:
        """Write the HTML page, into the run unless ``out`` names another file."""
        shown = examples and self._stored.manifest.settings.get("examples", True)
        own = self.path / folder.REPORT
        if out is not None and Output.of(out, REPORT, overwrite).path.resolve() != own.resolve():
            return write_page(self._document, out, shown, overwrite)
        files.write(own, page(self._document, examples=shown))
        return own


def _names(keep: str | Sequence[str] | None) -> list[str]:
    return [keep] if isinstance(keep, str) else list(dict.fromkeys(() if keep is None else keep))


def _warn(notes: Sequence[Finding]) -> None:
    for note in notes:
        progress.warn(f"{note.message} {note.advice}".strip())


def destination(out: str | Path | None) -> Path | None:
    if not isinstance(out, str | os.PathLike | None):
        raise RungError(f"Give a path to write to, and not a {type(out).__name__}.")
    return None if out is None else Path(out).expanduser()
