"""One function for each command. The api, and torch with it, is imported only when one runs."""

from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import TypeAdapter
from typer import Argument, Option

import rung
from rung.cli.flags import with_settings
from rung.progress import say
from rung.reporting import text
from rung.settings.reference import FLAGS

if TYPE_CHECKING:
    from rung.api.runs import Run

INTERRUPTED = 130
READING = ("encoding", "device")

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


def _show(record: Any, plain: str, as_json: bool) -> None:
    if as_json:
        print(TypeAdapter(type(record)).dump_json(record, ensure_ascii=True).decode())
    else:
        print(f"\n{plain}\n")


def _show_run(run: "Run", as_json: bool) -> None:
    _show(run.summary, repr(run), as_json)
    if run.summary.interrupted:
        raise typer.Exit(INTERRUPTED)


@app.command()
@with_settings(tuple(FLAGS))
def train(
    data: Annotated[str | None, Argument(metavar="DATA", help="A table, or images.")] = None,
    *,
    settings: dict[str, Any],
    config: Config = None,
    out: NewRun = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    json: Json = False,
) -> None:
    """Read, check, split, train and diagnose; write a run folder."""
    _show_run(rung.train(data, out=out, resume=resume, config=config, **settings), json)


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
) -> None:
    """Give one result for each input, in order."""
    from rung.data.writing import csv_text

    table = rung.predict(run, data, out=out, keep=keep or (), **settings)
    if out is None:
        print(csv_text(table), end="")
    else:
        say(f"Wrote {len(table):,} predictions to {out}.")


@app.command()
@with_settings(READING)
def evaluate(run: RunFolder, data: Data, *, settings: dict[str, Any], json: Json = False) -> None:
    """Score a run on new labelled data."""
    opened = rung.load(run)
    evaluation = opened.evaluate(data, **settings)
    _show(evaluation, text.evaluation_text(evaluation, opened.summary.shares), json)


@app.command()
def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, in the run.")] = None,
) -> None:
    """Write a run's HTML page again."""
    print(rung.report(run, out=out))


@app.command()
def demo(out: NewRun = None, json: Json = False) -> None:
    """Run the whole loop on data that ships with scikit-learn."""
    _show_run(rung.demo(out=out), json)
