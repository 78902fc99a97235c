"""What a resumed run takes from its start, and what it may change."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rung.errors import RungError
from rung.run.journal import Start
from rung.settings import Recipe, Settings
from rung.settings.parsing import validated

_FREE = {"device", "tensorboard", "human_error", "refit", "trials", "ensemble", "finetune_epochs"}
_FREE |= {"work", "require", "examples", "memory", *Recipe.model_fields}
_FREE -= {"model", "pretrained", "frozen", "image_size"}
_PLACES = ("dev", "test")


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
