"""A trained run, as Python sees it."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from rung import progress
from rung.api.results import Results, write_page
from rung.data import pairs
from rung.exporting.record import Export
from rung.fit import exported
from rung.fit.applying import Evaluation, Shipped
from rung.records import Finding
from rung.reporting.document import Document
from rung.run import folder
from rung.search.tuning.record import Tuning
from rung.serving.model import Model, load
from rung.settings.parsing import validated_as
from rung.settings.text import Sampling
from rung.task import Samples


class Run(Results):
    """What ``rung.train`` and ``rung.load`` return."""

    def __init__(self, path: str | Path, model: nn.Module | None = None) -> None:
        self._stored, self._module = folder.read(path), model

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
    def _plain(self) -> Shipped:
        return Shipped.of(self._stored, self._module, {})

    def _shipped(self, reading: dict[str, Any]) -> Shipped:
        return (
            Shipped.of(self._stored, self._module, with_detector(reading))
            if reading
            else self._plain
        )

    def _served(self, changes: dict[str, Any]) -> Model:
        return load(self._stored, self._module, changes)

    @cached_property
    def _at_hand(self) -> Model:
        return self._served({})

    def answer(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """What the server would say to these rows, texts or files' bytes, with no DataFrame.

        For a few rows of a table it is far quicker than ``predict``.
        """
        model = self._at_hand
        reply = model.reply(model.ask(model.kind.parsed(inputs)))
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
        pictures: str | Path | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """One row for each input, in order.

        ``coverage`` adds conformal sets or intervals, and ``explain`` the columns that moved each
        prediction most. ``pictures`` is a folder for the images with their answers drawn on.
        ``reading`` takes ``device``, and the settings of files, of translating and of boxes.
        """
        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        places = (None if one is None else Path(one).expanduser() for one in (out, pictures))
        table, notes = self._shipped(reading).predict(data, names, coverage, explain, *places)
        for note in notes:
            progress.warn(f"{note.message} {note.advice}".strip())
        return table

    def predict_parts(
        self,
        data: Any,
        *,
        out: str | Path | None = None,
        keep: str | Sequence[str] = (),
        coverage: float | None = None,
        explain: bool = False,
        pictures: str | Path | None = None,
        **reading: Any,
    ) -> Iterator[pd.DataFrame]:
        """The rows of ``predict`` in parts, so that those of a large table need not fit in memory.

        ``out`` appears after the last part.
        """
        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        places = (None if one is None else Path(one).expanduser() for one in (out, pictures))
        notes: Sequence[Finding] = ()
        for table, so_far in self._shipped(reading).parts(data, names, coverage, explain, *places):
            notes = so_far
            yield table
        for note in notes:
            progress.warn(f"{note.message} {note.advice}".strip())

    def evaluate(self, data: Any, **reading: Any) -> Evaluation:
        """Scores on new labelled data."""
        if pairs.is_table_pair(data):
            data, _ = pairs.joined(data, [target.name for target in self.summary.targets])
        return self._shipped(reading).evaluate(data)

    def generate(
        self,
        prompt: str = "",
        *,
        out: str | Path | None = None,
        device: str | None = None,
        **sampling: Any,
    ) -> Samples:
        """New examples: a list of texts, a DataFrame of rows, or an array of uint8 images.

        ``sampling`` takes ``count`` and ``seed``. Texts begin with ``prompt``, and take ``length``
        in tokens, ``temperature``, ``top_k`` and ``top_p``. A ``vae`` takes ``temperature``, and an
        ``rbm`` or a ``dbn`` its Gibbs ``steps``.
        """
        options = validated_as(Sampling, {"prompt": prompt, **sampling})
        path = None if out is None else Path(out).expanduser()
        return self._shipped({"device": device} if device else {}).generate(options, path)

    def export(self, out: str | Path | None = None) -> Export:
        """Write the model as ONNX, into ``export/`` in the run unless ``out`` names a folder."""
        return exported.export(self._plain, None if out is None else Path(out).expanduser())

    def report(self, out: str | Path | None = None, *, examples: bool = True) -> Path:
        """Write the HTML page, into the run unless ``out`` names another file."""
        shown = examples and self._stored.manifest.settings.get("examples", True)
        path = self.path / folder.REPORT if out is None else Path(out)
        return write_page(self._document, path, shown)


def with_detector(settings: dict[str, Any]) -> dict[str, Any]:
    """``crop`` is a run to crop faces with, as the flag is, unless it is a share to augment by."""
    crop = settings.get("crop")
    if not isinstance(crop, Run | str | os.PathLike):
        return settings
    path = crop.path if isinstance(crop, Run) else crop and Path(crop).expanduser()
    others = {key: value for key, value in settings.items() if key != "crop"}
    return others | {"detector": str(path and path.resolve())}
