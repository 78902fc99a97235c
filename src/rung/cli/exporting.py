"""``rung export``."""

from pathlib import Path
from typing import Annotated

from typer import Option

import rung
from rung.cli.app import Json, RunFolder, app, show
from rung.cli.flags import Overwrite


@app.command()
def export(
    run: RunFolder,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="By default, export/ in the run.")
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write the model as ONNX, with all that a program needs to use it without rung."""
    exported = rung.export(run, out=out, overwrite=overwrite)
    show(exported, repr(exported), json)
