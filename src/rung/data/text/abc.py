"""Tunes in ABC notation (standard 2.1). A tune runs from its ``X:`` line to an empty line."""

import re

from rung.data.text.files import lines_of

_NUMBER = re.compile(r"\s*X\s*:")
_COMMENT = re.compile(r"\s*(?<!\\)%.*")
_FIELD = re.compile(r"[A-Za-z]:")
_NOTE = re.compile(r"[A-Ga-g]")


def tunes_of(text: str) -> list[str]:
    """Each tune without its number and its comments, which say nothing about the music."""
    tunes: list[list[str]] = []
    inside = False
    for line in lines_of(text):
        if _NUMBER.match(line):
            tunes.append([])
            inside = True
        elif not line.strip():
            inside = False
        elif inside and (kept := _COMMENT.sub("", line).rstrip()):
            tunes[-1].append(kept)
    return ["\n".join(lines) for lines in tunes if lines]


def strip_tune(tune: str) -> str:
    """One tune as ``tunes_of`` gives it, whether it has a number or not."""
    return "".join(tunes_of(as_tune(tune, 1)))


def as_tune(text: str, number: int) -> str:
    """What a model wrote, numbered and with no empty line to end it early."""
    lines = [line for line in lines_of(text) if line.strip() and not _NUMBER.match(line)]
    return "\n".join([f"X:{number}", *lines])


def is_whole(tune: str) -> bool:
    """Whether a tune is well formed: a header of fields ends with the key, and notes follow it.

    Every part that the header plays must be there, and no repeat may stay open.
    """
    lines = lines_of(tune)
    key = next((place for place, line in enumerate(lines) if line.startswith("K:")), None)
    if key is None or not all(map(_FIELD.match, lines[:key])):
        return False
    music = "".join(line for line in lines[key + 1 :] if not _FIELD.match(line))
    is_closed = music.rfind("|:") <= music.rfind(":|") >= music.rfind("::")
    return bool(_NOTE.search(music)) and is_closed and _parts(lines[:key]) <= _parts(lines[key:])


def _parts(lines: list[str]) -> set[str]:
    return {name for line in lines if line.startswith("P:") for name in line[2:] if name.isupper()}
