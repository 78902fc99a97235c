"""Tokenising text to a number for each word, in one pass. A word is known by a 64-bit hash."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import regex

from rung.data.text.tokens import UNSPACED, code_points, normalise_unicode
from rung.engine.compiled import entry_point

BREAK = -1
"""The number of a line's end."""
SEPARATOR, LETTER, ALONE, JOINER, NEWLINE = range(5)
LONGEST_WORD = 1_000


@cache
def _kinds(at_marks: bool) -> np.ndarray:
    """The kind of each character. Those past the third plane are not letters."""
    every = np.arange(0x32400, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    patterns = {r"[^\s\x00-\x1f\ufeff]+": LETTER}
    if at_marks:
        patterns = {r"[\p{L}\p{N}\p{M}_]+": LETTER, f"{UNSPACED.pattern}+": ALONE, "['’]": JOINER}
    kinds = np.zeros(0x110000, np.uint8)
    for pattern, kind in patterns.items():
        for run in regex.finditer(pattern, every):
            kinds[run.start() : run.end()] = kind
    kinds[ord("\n")] = NEWLINE
    return kinds


@entry_point
def _scan(
    text: np.ndarray,
    kinds: np.ndarray,
    hashes: np.ndarray,
    numbers: np.ndarray,
    known: int,
    ids: np.ndarray,
    spans: np.ndarray,
) -> tuple[int, int]:
    """Fill ``ids``, and ``spans`` for the new words. Return how many there are of each."""
    size, mask = len(text), len(hashes) - 1
    place = count = new = 0
    while place < size:
        start, kind = place, kinds[text[place]]
        place += 1
        if kind == NEWLINE:
            ids[count] = BREAK
            count += 1
        if kind != LETTER and kind != ALONE:
            continue
        while kind == LETTER and place < size:
            after = kinds[text[place]]
            joins = after == JOINER and place + 1 < size and kinds[text[place + 1]] == LETTER
            if after != LETTER and not joins:
                break
            place += 1
        digest = np.uint64(0xCBF29CE484222325)
        for at in range(start, place):
            digest = (digest ^ np.uint64(text[at])) * np.uint64(0x9E3779B97F4A7C15)
            digest ^= digest >> np.uint64(32)
        key = np.int64(digest) | 1
        slot = (key >> 1) & mask
        while hashes[slot] != key and hashes[slot] != 0:
            slot = (slot + 1) & mask
        if hashes[slot] == 0:
            hashes[slot], numbers[slot] = key, known + new
            spans[new, 0], spans[new, 1] = start, place
            new += 1
        ids[count] = numbers[slot]
        count += 1
    return count, new


@entry_point
def _rehash(
    old: np.ndarray, old_numbers: np.ndarray, hashes: np.ndarray, numbers: np.ndarray
) -> None:
    mask = len(hashes) - 1
    for place in range(len(old)):
        if old[place] != 0:
            slot = (old[place] >> 1) & mask
            while hashes[slot] != 0:
                slot = (slot + 1) & mask
            hashes[slot], numbers[slot] = old[place], old_numbers[place]


class Scanner:
    """Numbers words in the order in which they first appear, and keeps them in ``words``.

    If ``at_marks``, a word is a run of letters and digits, or one character of a script without
    spaces. Otherwise it is whatever stands between spaces.
    """

    def __init__(self, lowercase: bool, at_marks: bool) -> None:
        self.lowercase, self.kinds = lowercase, _kinds(at_marks)
        self.words: list[str] = []
        self.hashes, self.numbers = np.zeros(2, np.int64), np.zeros(2, np.int32)

    def scan(self, chunks: Iterable[str]) -> Iterator[np.ndarray]:
        """The numbers of a text that comes in any pieces. Its end is a line's end."""
        rest = ""
        for chunk in chunks:
            text = rest + chunk
            cut = max(text.rfind(" "), text.rfind("\n"), text.rfind("\t")) + 1
            cut = cut if len(text) - cut < LONGEST_WORD else len(text)
            rest = text[cut:]
            yield self._encode(text[:cut])
        yield self._encode(rest + "\n")

    def _encode(self, text: str) -> np.ndarray:
        text = text if text.isascii() else normalise_unicode(text)
        text = text.lower() if self.lowercase else text
        if 0.8 * len(self.hashes) < (needed := len(self.words) + len(text) + 1):
            old = self.hashes, self.numbers
            size = 1 << int(needed / 0.8).bit_length()
            self.hashes, self.numbers = np.zeros(size, np.int64), np.zeros(size, np.int32)
            _rehash(*old, self.hashes, self.numbers)
        ids, spans = np.empty(len(text), np.int32), np.empty((len(text), 2), np.int32)
        count, new = _scan(
            code_points(text), self.kinds, self.hashes, self.numbers, len(self.words), ids, spans
        )
        self.words += [text[start:end] for start, end in spans[:new].tolist()]
        return ids[:count]
