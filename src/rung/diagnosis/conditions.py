"""What a slice can be made of: each column cut into a few bins, and conditions on those bins."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.data.reading import level_key

FINE = (0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975)
MAX_LEVELS = 200
MAX_LEVELS_IN_PAIRS = 20
MAX_TAGS = 50
MAX_NAME_LENGTH = 60


@dataclass(frozen=True, eq=False)
class Binned:
    """A column as a bin for each example. Condition c holds for the bins ``members[c]``.

    The last bin holds the missing values. An ordered column has each other bin's ``bounds``, its
    least and greatest value, and a column of categories their ``levels``. ``coarse`` marks the
    conditions that are tried in pairs.
    """

    name: str
    codes: np.ndarray
    members: np.ndarray
    coarse: np.ndarray
    bounds: tuple[tuple[Any, Any], ...] = ()
    levels: tuple[str, ...] = ()

    def mask(self, condition: int) -> np.ndarray:
        return self.members[condition][self.codes]

    def cores(self, condition: int) -> list[int]:
        """This condition and those within it, from the widest, except ranges in the middle."""
        members, ordered = self.members, len(self.bounds)
        within = ~(members & ~members[condition]).any(axis=1)
        if ordered:
            within &= members[:, [0, ordered - 1, ordered]].any(axis=1)
        return sorted(np.flatnonzero(within).tolist(), key=lambda c: -members[c].sum())

    def describe(self, condition: int) -> str:
        first, last = np.flatnonzero(self.members[condition])[[0, -1]]
        if first == self.members.shape[1] - 1:
            return f"{self.name} is missing"
        if self.levels:
            return f"{self.name} is {shorten(self.levels[first])}"
        low, high = _format_value(self.bounds[first][0]), _format_value(self.bounds[last][1])
        if low == high:
            return f"{self.name} is {low}"
        if first == 0 and last == len(self.bounds) - 1:
            return f"{self.name} is given"
        if first == 0:
            return f"{self.name} is up to {high}"
        if last == len(self.bounds) - 1:
            return f"{self.name} is {low} or {'later' if _is_date(self.bounds[0][0]) else 'more'}"
        return f"{self.name} is {low} to {high}"


def bin_column(name: str, column: pd.Series) -> Binned:
    """Cut a column into bins: quantile ranges of numbers and dates, or the commonest levels."""
    if column.dtype.kind == "M":
        moments = column.dt.tz_localize(None).to_numpy("datetime64[s]")
        return _bin_ranges(name, moments, np.isnat(moments))
    if column.dtype.kind in "fiu":
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return _bin_ranges(name, numbers, ~np.isfinite(numbers))
    return _bin_levels(name, column)


def _bin_ranges(name: str, values: np.ndarray, missing: np.ndarray) -> Binned:
    """Every run of neighbouring quantile bins. A value that fills a bin gets one to itself."""
    ordered = np.sort(values[~missing])
    if not len(ordered):
        return Binned(
            name, np.zeros(len(values), np.intp), np.zeros((0, 1), bool), np.zeros(0, bool)
        )
    starts = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    if len(starts) > 2 * len(FINE):
        cuts = ordered[(np.array(FINE) * len(ordered)).astype(int)]
        left, right = (np.searchsorted(ordered, cuts, side) for side in ("left", "right"))
        piles = right[(right - left > len(ordered) / 10) & (right < len(ordered))]
        starts = np.unique([0, *left, *piles])
    ends = np.append(starts[1:], len(ordered))
    size = len(starts)
    codes = np.where(missing, size, np.searchsorted(ordered[starts], values, "right") - 1)

    first, last = np.triu_indices(size)
    first, last = np.append(first, size), np.append(last, size)
    bins = np.arange(size + 1)
    members = (first[:, None] <= bins) & (bins <= last[:, None])
    coarse = (first == 0) | (last >= size - 1) | ((first == last) & (size <= 7))
    bounds = tuple(zip(ordered[starts], ordered[ends - 1], strict=True))
    return Binned(name, codes, members, coarse, bounds)


def _bin_levels(name: str, column: pd.Series) -> Binned:
    """The commonest levels, one by one. The rest share a bin that no condition names."""
    codes, levels = pd.factorize(column)
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    common = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    size = len(common)
    places = np.full(len(levels) + 1, size)
    places[common], places[-1] = np.arange(size), size + 1
    members = np.delete(np.eye(size + 2, dtype=bool), size, axis=0)
    coarse = np.append(np.arange(size) < MAX_LEVELS_IN_PAIRS, True)
    return Binned(name, places[codes], members, coarse, levels=tuple(map(str, levels[common])))


def tag_masks(column: pd.Series) -> dict[str, np.ndarray]:
    """The examples of the commonest tags. A cell lists its tags between ``;``, ``,`` or ``|``."""
    codes, cells = pd.factorize(column)
    counts = np.bincount(codes + 1, minlength=len(cells) + 1)[1:]
    spellings: dict[str, str] = {}
    holders: dict[str, set[int]] = {}
    for index, cell in enumerate(cells):
        text = _format_value(cell, "") if isinstance(cell, float) else str(cell)
        for tag in filter(None, map(_clean_tag, re.split(r"[;,|\n\t]", text))):
            holders.setdefault(spellings.setdefault(level_key(tag), tag), set()).add(index)
    common = sorted(holders, key=lambda tag: -counts[list(holders[tag])].sum())[:MAX_TAGS]
    return {tag: np.isin(codes, list(holders[tag])) for tag in common}


def _clean_tag(tag: str) -> str:
    return " ".join(tag.split()).strip(" []'\"").removesuffix(".")


def shorten(text: object) -> str:
    """``text`` in quotes, cut to a length that fits a table."""
    whole = str(text)
    return repr(whole if len(whole) <= MAX_NAME_LENGTH else f"{whole[:MAX_NAME_LENGTH]}…")


def _is_date(value: Any) -> bool:
    return isinstance(value, np.datetime64)


def _format_value(value: Any, thousands: str = ",") -> str:
    if _is_date(value):
        return str(value).removesuffix("T00:00:00").replace("T", " ")
    if 10_000 <= abs(value) < 1e15:
        return f"{value:{thousands}.0f}"
    return f"{value + 0.0:.{3 if abs(value) < 1 else 5}g}"
