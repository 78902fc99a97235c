"""``rung.compare``, and what it returns."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rung.api.runs import Run
from rung.api.verbs import as_run
from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.outputs import Output
from rung.diagnosis.significance import ComparisonVerdict, PairedTest
from rung.reporting.comparison.page import comparison_page
from rung.reporting.comparison.text import comparison_text
from rung.reporting.page import in_iframe
from rung.run import folder
from rung.workflows.compare import pipeline
from rung.workflows.compare.compared_runs import load_compared_runs
from rung.workflows.compare.record import Compared, RunScore


class Comparison:
    """The result of ``rung.compare``: a verdict, and a paired test for each pair of runs.

    It shows itself as text, and in a notebook as a page. ``summary`` is what --json prints.
    """

    summary: Compared

    def __init__(self, summary: Compared, examples: bool, source: str = "") -> None:
        self.summary, self._examples, self._source = summary, examples, source

    @property
    def verdict(self) -> ComparisonVerdict:
        return self.summary.verdict

    @property
    def runs(self) -> tuple[RunScore, ...]:
        return self.summary.runs

    @property
    def pairs(self) -> tuple[PairedTest, ...]:
        return self.summary.pairs

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.summary.findings

    def report(self, out: str | Path, *, examples: bool = True, overwrite: bool = False) -> Path:
        """Write the HTML page."""
        output, summary = _destination(out, overwrite), self.summary
        if not examples:
            summary = replace(summary, wins=tuple(replace(w, examples=()) for w in summary.wins))
        output.write(comparison_page(summary, examples and self._examples, True, self._source))
        return output.path

    def __repr__(self) -> str:
        return comparison_text(self.summary)

    def _repr_html_(self) -> str:
        return in_iframe(comparison_page(self.summary, self._examples, False, self._source))


def compare(
    *runs: Run | str | Path,
    data: Any = None,
    metric: str | None = None,
    out: str | Path | None = None,
    examples: bool = True,
    overwrite: bool = False,
    **reading: Any,
) -> Comparison:
    """Compare runs example by example, with paired tests, and say which is better.

    Args:
        *runs: Two or more run folders or ``Run``s.
        data: Labelled examples to compare them on. By default, their shared dev set.
        metric: What decides the verdict. By default, the runs' own metric.
        out: An .html file to write the comparison to.
        examples: Whether the result may show examples of your data.
        overwrite: Let ``out`` replace a file that rung did not write.
        **reading: ``device``, and the settings of files.

    Example, after that of ``train``:
        >>> linear = rung.train(iris, "target", hidden=[], out="runs/linear")
        >>> verdict = rung.compare("runs/iris", linear).verdict.message
    """
    if invalid := [run for run in runs if not isinstance(run, Run | str | os.PathLike)]:
        raise RungError(
            f"A run is a folder or a rung.Run, not a {type(invalid[0]).__name__}. "
            "Give them one by one, and new examples as data=: rung.compare(a, b, data=frame)"
        )
    if len(runs) < 2:
        raise RungError("A comparison takes two runs or more: rung compare RUN RUN...")
    if out is not None:
        _destination(out, overwrite).check()
    loaded = load_compared_runs([(run._stored, run._module) for run in map(as_run, runs)])
    examples = examples and all(run.settings.examples for run in loaded)
    source = str(Path(data).expanduser()) if isinstance(data, str | Path) else ""
    compared = pipeline.compare(loaded, data, metric, examples, reading)
    comparison = Comparison(compared, examples, source)
    if out is not None:
        comparison.report(out, overwrite=overwrite)
    return comparison


def _destination(out: str | Path, overwrite: bool) -> Output:
    path = (output := Output.of(out, "a comparison", overwrite)).path
    if path.suffix.lower() not in (".html", ".htm"):
        raise RungError(f"Cannot write the comparison to {path}: end its name with .html.")
    if path.name == folder.REPORT and path.with_name(folder.MANIFEST).exists():
        raise RungError(f"{path} is a run's own report. Give the comparison another name.")
    return output
