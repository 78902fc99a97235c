"""The command line: it parses, calls the api and prints."""

import atexit
import gc
import sys

from rung.cli import (  # noqa: F401 (add commands)
    commands,
    comparing,
    exporting,
    faces,
    generating,
    improving,
    serving,
    stylize,
    tuning,
    vectors,
)
from rung.cli.app import app
from rung.cli.console import showing_progress
from rung.errors import RungError
from rung.signals import sigterm_as_interrupt


def main() -> None:
    # Python would otherwise spend a second at exit looking for garbage among torch's modules.
    atexit.register(gc.freeze)
    try:
        with sigterm_as_interrupt(), showing_progress():
            app(prog_name="rung")
    except RungError as error:
        print(f"rung: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        way = "Give less data, or a smaller batch_size or image_size"
        print(f"rung: Ran out of memory. {way}.", file=sys.stderr)
        sys.exit(2)
