"""The reference page of the settings: ``python -m rung.settings.reference > docs/settings.md``."""

import json
from contextlib import suppress
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from rung.settings.recipe import Frozen
from rung.settings.run import Settings

FLAGS = {
    "target": "COL",
    "task": "NAME",
    "model": "NAME",
    "dev": "DATA",
    "test": "DATA",
    "labels": "FILE",
    "drop": "COL",
    "type": "COL=KIND",
    "encoding": "NAME",
    "ignore": "VALUE",
    "noise_clips": "FOLDER",
    "frame_stride": "N",
    "detector": "RUN",
    "split": "HOW",
    "group": "COL",
    "time": "COL",
    "horizon": "N",
    "series": "COL",
    "known": "COL",
    "weight": "COL",
    "positive": "CLASS",
    "cost": "MISTAKE=X",
    "threshold": "X",
    "quantile": "X",
    "refit": "",
    "final": "",
    "metric": "NAME",
    "require": "TEST",
    "human_error": "X",
    "budget": "TIME",
    "seed": "N",
    "device": "NAME",
}
"""The settings with a flag of their own, and what each takes. ``--set`` reaches them all."""
TRAIN_FLAGS = tuple(name for name in FLAGS if name != "frame_stride")

_INTRODUCTION = """\
# Settings

Give a setting as `--set key=value`, as a key in a TOML file (`--config FILE.toml`), or as a keyword
of `rung.train`. A value after `--set` is TOML, as in `--set 'hidden=[64, 64]'`. Flags and `--set`
win over the file, except that `--drop`, `--type` and `--require` add to its entries. `--budget`
replaces its `work` and `finetune_epochs`.

The defaults of a network's settings are those of a plain recipe. A task's own recipes and its
search replace them, and leave alone whatever you set.

This page is generated: `python -m rung.settings.reference > docs/settings.md`.
"""


def flag(name: str) -> str:
    """A setting's flag, as ``--human-error``."""
    return "--" + name.replace("_", "-")


def _row(name: str, field: FieldInfo) -> str:
    meaning = (field.description or "").replace("|", "\\|")
    if get_origin(field.annotation) is Literal:
        meaning += " One of " + ", ".join(f"`{word}`" for word in get_args(field.annotation)) + "."
    key = f"`{name}`, `{flag(name)}`" if name in FLAGS else f"`{name}`"
    default = "" if field.default in (None, (), {}) else f"`{json.dumps(field.default)}`"
    return f"| {key} | {default} | {meaning} |"


def page() -> str:
    """The Markdown of the reference. Each group's docstring is its heading."""
    lines = [_INTRODUCTION.rstrip()]
    for group in reversed(Settings.__mro__):
        if issubclass(group, Frozen) and group.__bases__ == (Frozen,):
            lines += ["", f"## {group.__doc__}", "", "| Key | Default | Meaning |"]
            lines += ["| --- | --- | --- |"]
            lines += [_row(name, field) for name, field in group.model_fields.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        print(page(), flush=True)
