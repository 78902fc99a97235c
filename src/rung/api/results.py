"""What a run and the diagnosis of a table of predictions have in common."""

from abc import ABC, abstractmethod
from pathlib import Path

import pandas as pd

from rung import files
from rung.errors import RungError
from rung.records import Estimate, Finding, Rung, Summary
from rung.reporting.document import Document
from rung.reporting.page import frame, page
from rung.reporting.text import summary_text


class Results(ABC):
    @property
    @abstractmethod
    def _document(self) -> Document: ...

    @property
    def summary(self) -> Summary:
        """All that ``--json`` prints."""
        return self._document.summary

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

    def _write_page(self, path: Path, examples: bool) -> Path:
        if path.suffix.lower() not in (".html", ".htm"):
            raise RungError(f"Cannot write the report to {path}: end its name with .html.")
        files.write(path, page(self._document, examples=examples))
        return path

    def __repr__(self) -> str:
        return summary_text(self.summary, self._document.analysis)

    def _repr_html_(self) -> str:
        return frame(self._document)


class Review(Results):
    """The diagnosis of a table of predictions. ``label_errors`` lists the suspects."""

    def __init__(self, document: Document, label_errors: pd.DataFrame) -> None:
        self._given, self.label_errors = document, label_errors

    @property
    def _document(self) -> Document:
        return self._given

    def report(self, out: str | Path, *, examples: bool = True) -> Path:
        return self._write_page(Path(out), examples)
