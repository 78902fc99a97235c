"""What a resumed run takes from its start, and what it may change."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load

from rung import files
from rung.errors import RungError
from rung.records import as_json
from rung.run.folder import CHECKPOINT, TASK_STATE
from rung.run.journal import Start
from rung.run.tensors import by_part, packed
from rung.settings import Recipe, Settings
from rung.settings.parsing import validated
from rung.task import PriorRun, State, Task

_FREE = {"device", "tensorboard", "human_error", "refit", "trials", "ensemble", "finetune_epochs"}
_FREE |= {"work", "require", "examples", "memory", *Recipe.model_fields}
_FREE -= {"model", "pretrained", "frozen", "image_size"}
_PLACES = ("dev", "test")
_DATA = "rung.state.1"


def differences(before: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The settings that differ. A budget has been spent, and files may have moved."""
    earlier = validated(before).model_dump(mode="json")
    return {
        key: value
        for key, value in settings.given().items()
        if key not in ("budget", *_PLACES)
        and (value != earlier[key] or (key in Recipe.model_fields and key not in before))
    }


def resumed(run: Path, start: Start, settings: Settings) -> tuple[Settings, tuple[str, ...]]:
    """The settings to go on with, and the record of every change since the start."""
    changed = differences(start.settings, settings)
    if fixed := sorted(changed.keys() - _FREE):
        raise RungError(
            f"The run {run} cannot go on with another {' or '.join(fixed)}. "
            "Resume it without that change, or start a new run with another --out."
        )
    record = tuple(
        f"{key} changed from {json.dumps(start.settings.get(key, 'unset'))} to {json.dumps(value)}"
        for key, value in changed.items()
    )
    places = {key: value for key, value in settings.given().items() if key in _PLACES}
    return validated(start.settings | changed | places), (*start.changes, *record)


def keep_state(run: Path, task: Task) -> None:
    """Write what the task has learned, and its pretrained weights, for ``resumed_prior``."""
    state = task.state()
    parts = {"tensors": state.tensors, "initial": state.initial}
    files.write(run / CHECKPOINT / TASK_STATE, packed(parts, {_DATA: as_json(state.data).decode()}))


def resumed_prior(run: Path, start: Start | None) -> PriorRun | None:
    """What the run began with. The networks that it has finished fit that alone."""
    if start is None or not (path := run / CHECKPOINT / TASK_STATE).exists():
        return None
    try:
        with safe_open(path, framework="pt") as file:
            data = json.loads(file.metadata()[_DATA])
        parts = by_part(load(path.read_bytes()))
    except (OSError, KeyError, SafetensorError, ValueError) as error:
        raise RungError(f"{path} is damaged. Start a new run with another --out.") from error
    return PriorRun(State(data, parts.get("tensors", {}), parts.get("initial", {})), start.settings)
