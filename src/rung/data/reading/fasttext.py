"""fastText's format: a text a line, among whose words are labels such as ``__label__spam``."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rung.data.reading.streams import find_encoding, format_suffix, open_bytes, open_text
from rung.data.trees import File
from rung.settings import Reading

LABEL, TEXT = "label", "text"
_LABEL = re.compile(r'(?:^"?|(?<=\s))__label__([^\s,"]+)"?(?: ?,(?=\s))?\s*')
_START_BYTES = 1 << 14


def holds_labelled_lines(file: File, reading: Reading) -> bool:
    """Whether most of a file's first lines have labels. A CSV file is a table all the same."""
    is_other = format_suffix(file) == ".csv" or str(file).lower().endswith(".zip")
    if is_other or (isinstance(file, Path) and not file.is_file()):
        return False
    with open_bytes(file, reading) as stream:
        start = stream.read(_START_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    lines = [line for line in start.splitlines() if line.strip()]
    return 2 * sum(bool(_LABEL.search(line)) for line in lines) > len(lines)


class LabelledLines:
    """A file's lines as rows, which can be read again. A line without labels has them missing."""

    def __init__(self, file: File, reading: Reading) -> None:
        self.file, self.reading, self.encoding = file, reading, find_encoding(file, reading)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with open_text(self.file, self.encoding, self.reading) as stream:
            for line in filter(None, map(str.strip, stream)):
                labels = list(dict.fromkeys(_LABEL.findall(line)))
                yield {LABEL: labels or "n/a", TEXT: _LABEL.sub("", line).strip()}
