"""Settings from keywords, ``key=value`` pairs and TOML, with refusals in plain words."""

import json
import math
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rung.core.errors import RungError, unknown
from rung.settings.run import Settings

Model = TypeVar("Model", bound=BaseModel)


def check_keys(keys: Iterable[str], kind: type[BaseModel] = Settings) -> None:
    """Refuse a key that is no setting, and suggest the closest."""
    for key in keys:
        if key not in kind.model_fields:
            raise unknown("setting", key, kind.model_fields)


def validate_settings(values: Mapping[str, Any]) -> Settings:
    """Validate ``values`` as the settings of a run."""
    return validate_as(Settings, values)


def validate_as(kind: type[Model], values: Mapping[str, Any]) -> Model:
    """Validate ``values`` as a ``kind``. ``None`` stands for a setting that is left unset."""
    check_keys(values, kind)
    try:
        return kind.model_validate({k: v for k, v in values.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise RungError(f"The setting {key} cannot be {values[key]!r}: {cause}.") from None


def read_config(path: str | Path) -> dict[str, Any]:
    """Read a TOML file."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RungError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise RungError(f"{path} is not TOML in UTF-8: {error}.") from None


def merge_settings(file: Settings, flags: Settings) -> Settings:
    """Merge a file's settings with the flags.

    Flags win, add to the file's lists of columns and requirements, and replan by a budget.
    """
    below, above = file.given(), flags.given()
    if "budget" in above:
        below |= {"work": None, "finetune_epochs": None}
    for key in {"drop", "require"} & below.keys() & above.keys():
        above[key] = list(dict.fromkeys([*below[key], *above[key]]))
    if "type" in below.keys() & above.keys():
        above["type"] = below["type"] | above["type"]
    return validate_settings(below | above)


def split_pairs(pairs: Iterable[str], flag: str) -> dict[str, str]:
    """Split ``NAME=VALUE`` pairs.

    A column's name may hold ``=``; a setting's value may. So the flag says where to cut.
    """
    cut = str.rpartition if flag != "--set" else str.partition
    parts = {pair: cut(pair, "=") for pair in pairs}
    for pair, (key, sign, _) in parts.items():
        if not (key and sign):
            raise RungError(f"{flag} takes NAME=VALUE, not {pair!r}.")
    return {key.strip(): value for key, _, value in parts.values()}


def assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse ``--set`` pairs. A value is read as TOML, and is plain text if it is not TOML."""
    return {
        key.replace("-", "_"): _value(text) for key, text in split_pairs(pairs, "--set").items()
    }


def format_setting(value: Any) -> str:
    """A setting's value as ``--set`` takes it."""
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.12g}"
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"True": True, "False": False}.get(text, text)
