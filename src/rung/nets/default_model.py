"""A task's default pretrained model, and the note of a run that trains from scratch instead."""

from collections.abc import Callable
from typing import TypeVar

from rung.core.records import Finding
from rung.nets.source import Unavailable
from rung.settings import Settings

FROM_SCRATCH = "from-scratch"
"""The kind of the finding that a pretrained model would probably do better."""

T = TypeVar("T")


def load_default(
    load: Callable[[], T], settings: Settings, cost: str
) -> tuple[T | None, tuple[Finding, ...]]:
    """What ``load`` gives, or None and a note if the run is to train from scratch.

    That is so with ``pretrained=false``, and where the model is neither cached nor to be
    downloaded, unless the user asked for it with ``pretrained=true``. ``cost`` is a sentence on
    what training from scratch loses.
    """
    asked = settings.given().get("pretrained")
    if asked is False:
        return None, (from_scratch_note(cost),)
    try:
        return load(), ()
    except Unavailable:
        if asked:
            raise
    message = (
        "The default pretrained model is not in the local cache and could not be downloaded, so "
        f"this run trains from scratch. {cost}"
    )
    advice = "Train again with a network connection, or give a copy with --set pretrained=FOLDER"
    return None, (Finding(FROM_SCRATCH, "warning", "pretrained", message, advice),)


def from_scratch_note(cost: str) -> Finding:
    """The note of a run whose settings chose a network that trains from scratch."""
    message = f"This run trains from scratch, though a pretrained model is to be had. {cost}"
    advice = "Leave out --model, and use --set pretrained=true"
    return Finding(FROM_SCRATCH, "note", "pretrained", message, advice)
