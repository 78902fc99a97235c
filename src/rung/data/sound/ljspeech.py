"""LJSpeech's ``metadata.csv``, and the lists of Tacotron, VITS and Piper that imitate it.

A line is a clip's id or path and its transcript, with ``|`` between them, no header and no quoting.
A further field is the speaker, or the transcript again with its numbers spelled out.
"""

from collections.abc import Callable

import pandas as pd

from rung.data.text.files import read_lines
from rung.data.trees import File, start_of
from rung.settings import Reading

_MAX_CLASS_NAME = 20


def read_transcript_list(
    file: File, reading: Reading, names_clip: Callable[[str], bool]
) -> pd.DataFrame | None:
    """The columns ``audio``, ``transcript`` and perhaps ``speaker``; ``None`` for another table."""
    if reading.header or b"|" not in start_of(file).lstrip()[:1000].partition(b"\n")[0]:
        return None
    if not str(file).lower().endswith((".csv", ".txt", ".psv")):
        return None
    first, _, _ = start_of(file).lstrip(b"\xef\xbb\xbf\xff\xfe \r\n").partition(b"|")
    if not names_clip(first.decode(errors="replace").strip()):
        return None
    rows = (line.split("|") for line in read_lines(file, reading) if line.strip(" \t|"))
    frame = pd.DataFrame(rows).fillna("").map(str.strip)
    fields = frame.iloc[:, 1:].loc[:, (frame.iloc[:, 1:] != "").any()]
    lengths = fields.map(len).sum()
    texts = [name for name in fields if 2 * lengths[name] > lengths.max()]
    if not texts or not _are_sentences(fields[texts[-1]]):
        return None
    spoken = fields[texts[-1]].where(fields[texts[-1]] != "", fields[texts[0]])
    speaker = dict(zip(["speaker"], (fields[n] for n in fields if n not in texts), strict=False))
    return pd.DataFrame({"audio": frame[0], "transcript": spoken, **speaker})


def _are_sentences(cells: pd.Series) -> bool:
    """Class names are short, and recur."""
    return 2 * cells.nunique() > len(cells) or cells.str.len().mean() > _MAX_CLASS_NAME
