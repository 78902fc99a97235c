"""The flags that stand for settings, made from the settings' own definition."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any, get_origin

import typer

from rung.settings import Settings
from rung.settings.parsing import assignments, check_keys, split_pairs
from rung.settings.reference import FLAGS, flag

Command = Callable[..., None]
_SET = typer.Option(
    "--set", metavar="KEY=VALUE", help="Any setting. python -m rung.settings.reference lists them."
)
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file even if rung did not write it.")
]


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _option(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    repeated = get_origin(field.annotation) in (tuple, dict)
    kind: Any = bool if field.annotation in (bool, bool | None) else list[str] if repeated else str
    text = (field.description or "").removeprefix(f"{FLAGS[name]}: ").replace("`", "")
    text = text[0].upper() + text[1:] if text.startswith("a ") else text
    option = typer.Option(flag(name), help=text, metavar=FLAGS[name] or None)
    return _parameter(name, Annotated[kind | None, option])


def with_settings(names: Sequence[str]) -> Callable[[Command], Command]:
    """Give a command the flags ``names`` and ``--set``. They reach it as ``settings``."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(pairs: list[str] | None, **values: Any) -> None:
            settings = assignments(pairs or [])
            check_keys(settings)
            for name in names:
                if (value := values.pop(name)) not in (None, []):
                    settings[name] = split_pairs(value, flag(name)) if "=" in FLAGS[name] else value
            command(**values, settings=settings)

        declared = dict(inspect.signature(command).parameters)
        del declared["settings"]
        first = [p for p in declared.values() if p.kind is not p.KEYWORD_ONLY]
        last = [p for p in declared.values() if p.kind is p.KEYWORD_ONLY]
        added = [*map(_option, names), _parameter("pairs", Annotated[list[str] | None, _SET])]
        parameters = [*first, *added, *last]
        vars(wrapper)["__signature__"] = inspect.Signature(parameters)
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
