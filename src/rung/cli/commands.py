"""One function for each command. The api, and torch with it, is imported only when one runs."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer import Argument, Option

import rung
from rung.cli.flags import with_settings
from rung.progress import say
from rung.records import Finding, as_json
from rung.reporting import text
from rung.settings.reference import FLAGS

if TYPE_CHECKING:
    from rung.api.results import Results

MISSED, INTERRUPTED = 3, 130
READING = ("encoding", "device")
TRAINING = ("model", "refit", "require", "human_error", "budget", "device")
OF_PREDICTIONS = ("target", "drop", "type", "encoding", "group", "weight", "positive", "metric")
DIAGNOSING = (*OF_PREDICTIONS, "require", "human_error", "dev", "test", "device")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Data = Annotated[str, Argument(metavar="DATA", help="A file or folder.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Strict = Annotated[bool, Option("--strict", help="Exit with 3 on a finding that is a problem.")]
NoExamples = Annotated[bool, Option("--no-examples", help="Leave your data out of the report.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings in TOML.")]
NewRun = Annotated[Path | None, Option(metavar="RUN", help="By default, a new folder in runs/.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("rung"))
        raise typer.Exit


@app.callback()
def about(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """From your own files to a trained network, a ladder of errors and the next thing to do."""


def _show(record: Any, plain: str, json: bool) -> None:
    if json:
        print(as_json(record, ascii_only=True).decode(), end="")
    else:
        print(f"\n{plain}\n")


def _show_results(results: "Results", json: bool, strict: bool = False) -> None:
    _show(results.summary, repr(results), json)
    if results.summary.interrupted:
        raise typer.Exit(INTERRUPTED)
    if not results.summary.met:
        raise typer.Exit(MISSED)
    _judge(results.findings, strict)


def _judge(findings: Sequence[Finding], strict: bool) -> None:
    if strict and any(one.severity == "problem" for one in findings):
        raise typer.Exit(MISSED)


@app.command()
@with_settings(tuple(FLAGS))
def train(
    data: Annotated[str | None, Argument(metavar="DATA", help="A table, or images.")] = None,
    *,
    settings: dict[str, Any],
    config: Config = None,
    out: NewRun = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    no_examples: NoExamples = False,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Read, check, split, train and diagnose; write a run folder."""
    settings |= {"examples": False} if no_examples else {}
    run = rung.train(data, out=out, resume=resume, config=config, **settings)
    _show_results(run, json, strict)


@app.command()
@with_settings(READING)
def predict(
    run: RunFolder,
    data: Data,
    *,
    settings: dict[str, Any],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help=".csv, .tsv, .jsonl or .parquet. By default, CSV is printed."),
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Copy a column through.")] = None,
    coverage: Annotated[
        float | None,
        Option(metavar="X", help="Add sets or intervals that hold the truth this often, as 0.9."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add the columns that moved each prediction most.")
    ] = False,
) -> None:
    """Give one result for each input, in order."""
    from rung.data.writing import csv_text

    table = rung.predict(
        run, data, out=out, keep=keep or (), coverage=coverage, explain=explain, **settings
    )
    if out is None:
        print(csv_text(table), end="")
    else:
        say(f"Wrote {len(table):,} predictions to {out}.")


@app.command()
@with_settings(READING)
def evaluate(
    run: RunFolder,
    data: Data,
    *,
    settings: dict[str, Any],
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Score a run on new labelled data, with slices and drift."""
    opened = rung.load(run)
    evaluation = opened.evaluate(data, **settings)
    _show(evaluation, text.evaluation_text(evaluation, opened.summary.shares), json)
    _judge(evaluation.findings, strict)


@app.command()
@with_settings([name for name in FLAGS if name not in TRAINING])
def check(
    data: Data,
    *,
    settings: dict[str, Any],
    config: Config = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Look for leaks, copies, ids, imbalance and shift, with no training."""
    found = rung.check(data, config=config, **settings)
    _show(found, text.check_text(found), json)
    _judge(found.findings, strict)


@app.command()
@with_settings(DIAGNOSING)
def diagnose(
    subject: Annotated[
        Path, Argument(metavar="RUN|FILE", help="A run, or a table of any model's predictions.")
    ],
    *,
    settings: dict[str, Any],
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="A run's training data, if it has moved.")
    ] = None,
    tags: Annotated[
        str | None,
        Option(metavar="FILE|COL", help="A run's errors.csv with tags, or the table's tag column."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where the report on a table is written.")
    ] = None,
    no_examples: NoExamples = False,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Probe a run thoroughly, or diagnose any model from its predictions."""
    settings |= {"examples": False} if no_examples else {}
    found = rung.diagnose(subject, data=data, tags=tags, out=out, **settings)
    _show_results(cast("Results", found), json, strict)


@app.command()
def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, in the run.")] = None,
    no_examples: NoExamples = False,
) -> None:
    """Write a run's HTML page again."""
    print(rung.report(run, out=out, examples=not no_examples))


@app.command()
def demo(out: NewRun = None, json: Json = False) -> None:
    """Run the whole loop on data that ships with scikit-learn."""
    _show_results(rung.demo(out=out), json)
