"""``rung serve`` and ``rung feedback``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rung
from rung.cli.app import Json, Strict, app, exit_on_problem, show
from rung.cli.flags import Overwrite, with_settings
from rung.core.progress import say
from rung.settings.serving import TOKEN, Serving


def _option(name: str, metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"{text} By default, {Serving.model_fields[name].default}.")


@app.command(epilog=f"Callers send {TOKEN} as a bearer token. Any --host but loopback needs one.")
@with_settings(("device", "threshold", "quantile"))
def serve(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Two make an A/B test.")],
    *,
    settings: dict[str, Any],
    host: Annotated[str | None, _option("host", "ADDRESS", "Where to listen.")] = None,
    port: Annotated[int | None, _option("port", "N", "0 takes any free one.")] = None,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Keep predictions and feedback in SQLite.")
    ] = None,
    split: Annotated[
        float | None,
        Option(metavar="X", help="The second run's share of callers. By default, half."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that a proxy passes on.")
    ] = None,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help=f"Listen beyond loopback without {TOKEN}.")
    ] = False,
    max_body_mb: Annotated[float | None, _option("max_body_mb", "X", "A request's size.")] = None,
    max_inputs: Annotated[int | None, _option("max_inputs", "N", "A request's inputs.")] = None,
    max_explained: Annotated[
        int | None, _option("max_explained", "N", "A request's inputs, if it asks for reasons.")
    ] = None,
    max_pixels: Annotated[int | None, _option("max_pixels", "N", "A request's pixels.")] = None,
    max_seconds: Annotated[float | None, _option("max_seconds", "X", "A request's sound.")] = None,
    max_characters: Annotated[
        int | None, _option("max_characters", "N", "A request's text.")
    ] = None,
    max_batch: Annotated[
        int | None, _option("max_batch", "N", "The inputs of requests that are answered together.")
    ] = None,
    grace: Annotated[
        float | None, _option("grace", "SECONDS", "How long stopping waits for requests.")
    ] = None,
    detector: Annotated[
        str | None, Option(metavar="RUN", help="For faces: a run of detect to crop with.")
    ] = None,
) -> None:
    """Answer over HTTP, with a page to try the model on."""
    given = {name: value for name, value in locals().items() if value is not None}
    options = {name: given[name] for name in (*Serving.model_fields, "detector") if name in given}
    rung.serve(*runs, **settings | options)


@app.command()
def feedback(
    log: Annotated[Path, Argument(metavar="LOG", help="A file of rung serve --log.")],
    runs: Annotated[
        list[Path] | None, Argument(metavar="[RUN]...", help="By default, those last served.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the labelled inputs as training data.")
    ] = None,
    overwrite: Overwrite = False,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Show the rung production, drift and an A/B test from a server's log."""
    from rung.reporting.figures import format_count

    production = rung.feedback(log, *runs or (), out=out, overwrite=overwrite)
    show(production, str(production), json)
    if production.written:
        say(f"Wrote {format_count(production.written, 'labelled example')} to {out}.")
    exit_on_problem([finding for report in production.runs for finding in report.findings], strict)
