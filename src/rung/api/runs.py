"""A trained run, as Python sees it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from rung import files, progress
from rung.data import pairs, writing
from rung.fit.applying import Shipped
from rung.records import Estimate, Evaluation, Finding, Rung, Summary
from rung.reporting.page import page
from rung.reporting.text import summary_text
from rung.run import folder


class Run:
    """What ``rung.train`` and ``rung.load`` return."""

    def __init__(self, path: str | Path, model: nn.Module | None = None) -> None:
        self._stored, self._module = folder.read(path), model

    @property
    def path(self) -> Path:
        return self._stored.path

    @cached_property
    def summary(self) -> Summary:
        """All that ``summary.json`` holds."""
        return replace(self._stored.summary, run=str(self.path))

    @property
    def ladder(self) -> tuple[Rung, ...]:
        return self.summary.ladder

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.summary.findings

    @property
    def scores(self) -> dict[str, dict[str, Estimate]]:
        """By rung, then by metric: ``run.scores["test"]["accuracy"].value``."""
        return self.summary.scores

    @cached_property
    def _plain(self) -> Shipped:
        return Shipped.of(self._stored, self._module, {})

    def _shipped(self, reading: dict[str, Any]) -> Shipped:
        return Shipped.of(self._stored, self._module, reading) if reading else self._plain

    def predict(
        self,
        data: Any,
        *,
        out: str | Path | None = None,
        keep: str | Sequence[str] = (),
        **reading: Any,
    ) -> pd.DataFrame:
        """One row for each input, in order. ``reading`` takes ``device`` and settings of files."""
        if out is not None:
            writing.check_destination(Path(out), data)
        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        table, notes = self._shipped(reading).predict(data, names)
        for note in notes:
            progress.warn(note.message)
        if out is not None:
            writing.write_table(table, out)
        return table

    def evaluate(self, data: Any, **reading: Any) -> Evaluation:
        """Scores on new labelled data."""
        if pairs.is_table_pair(data):
            data, _ = pairs.joined(data, [target.name for target in self.summary.targets])
        return self._shipped(reading).evaluate(data)

    def report(self, out: str | Path | None = None) -> Path:
        """Write the HTML page, into the run unless ``out`` names another file."""
        path = self.path / folder.REPORT if out is None else Path(out)
        files.write(path, page(self._stored))
        return path

    def __repr__(self) -> str:
        return summary_text(self.summary)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 640px; border: 0"
        return f'<iframe sandbox srcdoc="{escape(page(self._stored))}" style="{style}"></iframe>'
