"""``rung compare``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rung
from rung.cli.app import Json, NoExamples, app, show
from rung.cli.flags import Overwrite, with_settings
from rung.core.progress import say


@app.command()
@with_settings(("encoding", "device"))
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Two run folders or more.")],
    *,
    settings: dict[str, Any],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Labelled examples. By default, the shared dev set."),
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What decides. By default, the runs' own metric.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML page.")] = None,
    overwrite: Overwrite = False,
    no_examples: NoExamples = False,
    json: Json = False,
) -> None:
    """Say which run is better, by how much and where, or how many examples would tell."""
    metric = metric or settings.pop("metric", None)
    examples = settings.pop("examples", True) and not no_examples
    comparison = rung.compare(
        *runs, data=data, metric=metric, out=out, examples=examples, overwrite=overwrite, **settings
    )
    show(comparison.summary, repr(comparison), json)
    if out is not None:
        say(f"Wrote {out}.")
