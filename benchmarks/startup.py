"""``rung --help`` beside importing torch, and a first run beside one with compiled kernels."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import commands


def main() -> None:
    with TemporaryDirectory() as scratch:
        cache = {"NUMBA_CACHE_DIR": str(Path(scratch, "cache"))}
        first, second = (
            commands.rung("demo", "--out", Path(scratch, name), environment=cache)
            for name in ("first", "second")
        )
    figures = {
        "help": min(commands.rung("--help").seconds for _ in range(5)),
        "import_torch": min(commands.python("-c", "import torch").seconds for _ in range(3)),
        "demo": second.seconds,
        "compiling": first.seconds - second.seconds,
    }
    print(first.messages, end="")
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
