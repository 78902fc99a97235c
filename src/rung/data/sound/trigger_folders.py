"""The usual names of the folders that a trigger word is learned from."""

import re
from typing import Any

from rung.core.errors import RungError
from rung.data.media.layouts import list_files
from rung.data.media.listing import LABEL
from rung.data.sound.medium import SOUND
from rung.settings import Settings

_WORD_NAMES = re.compile(r"positives?|activates?|triggers?|(wake|hot|key)?[ _-]?words?|wake")
_BACKGROUND_NAMES = re.compile(r"_?(backgrounds?([ _-]?noises?)?|noises?)_?")


def is_word(label: str) -> bool:
    """Whether ``label`` is a usual name for the trigger's folder, such as ``positive``."""
    return bool(_WORD_NAMES.fullmatch(label.casefold()))


def is_background(label: str) -> bool:
    """Whether ``label`` is a usual name for the folder of background noise."""
    return bool(_BACKGROUND_NAMES.fullmatch(label.casefold()))


def has_trigger_folders(source: Any, settings: Settings) -> bool:
    """Whether there are folders of a trigger word, of background noise and of other sounds."""
    if settings.target:
        return False
    try:
        table = list_files(SOUND, source, settings).table
    except RungError:
        return False
    labels = table.columns[LABEL].levels if table.cells and not table.header else ()
    has_word = settings.positive is not None or any(map(is_word, labels))
    return has_word and len(labels) > 2 and any(map(is_background, labels))
