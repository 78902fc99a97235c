"""The figures that a task may add to the report, as plain data.

The report knows these kinds, and no task. One that is ``private`` shows the user's own data, or
could repeat it.
"""

from dataclasses import dataclass
from typing import Literal

from rung.core.records import Estimate, Finding


@dataclass(frozen=True)
class Listing:
    """A table, whose first ``words`` columns are text and whose others are figures."""

    title: str
    head: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    words: int = 1
    hint: str = ""
    private: bool = False
    kind: Literal["listing"] = "listing"


@dataclass(frozen=True)
class Score:
    """One group's score, with a note to stand under its name."""

    name: str
    note: str
    estimate: Estimate


@dataclass(frozen=True)
class Scores:
    """One metric on several groups of examples. ``share`` says to show it as a percentage."""

    title: str
    scores: tuple[Score, ...]
    share: bool
    hint: str = ""
    private: bool = False
    kind: Literal["scores"] = "scores"


@dataclass(frozen=True)
class Heatmap:
    """A heatmap. ``values[i][j]``, from 0 to 1, belongs to ``rows[i]`` and ``columns[j]``."""

    title: str
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    values: tuple[tuple[float, ...], ...]
    axes: tuple[str, str]  # what the rows are, and what the columns are
    hint: str = ""
    private: bool = True
    kind: Literal["heatmap"] = "heatmap"


@dataclass(frozen=True)
class Map:
    """Named points in a plane whose axes have no meaning."""

    title: str
    points: tuple[tuple[float, float, str], ...]
    hint: str = ""
    private: bool = True
    kind: Literal["map"] = "map"


@dataclass(frozen=True)
class Scatter:
    """Points in a plane whose axes have no meaning, each with its place in ``names``, if any."""

    title: str
    points: tuple[tuple[float, float, int], ...]
    names: tuple[str, ...] = ()
    hint: str = ""
    private: bool = True
    kind: Literal["scatter"] = "scatter"


@dataclass(frozen=True)
class Passages:
    """Texts whose line breaks matter."""

    title: str
    texts: tuple[str, ...]
    hint: str = ""
    private: bool = True
    kind: Literal["passages"] = "passages"


@dataclass(frozen=True)
class Album:
    """A gallery of images: captions, each with its JPEG in base64.

    ``keys`` name the colours, in red, green and blue.
    """

    title: str
    pictures: tuple[tuple[str, str], ...]
    hint: str = ""
    keys: tuple[tuple[str, tuple[int, int, int]], ...] = ()
    private: bool = True
    kind: Literal["album"] = "album"


@dataclass(frozen=True)
class Line:
    """One named line, with any band from ``lows`` to ``highs``. NaN breaks it."""

    name: str
    xs: tuple[float, ...]
    ys: tuple[float, ...]
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()


@dataclass(frozen=True)
class Lines:
    """A line chart, whose ``axes`` name x and y. With ``dates``, x is seconds since 1970."""

    title: str
    lines: tuple[Line, ...]
    axes: tuple[str, str]
    hint: str = ""
    dates: bool = False
    from_zero: bool = False
    private: bool = False
    kind: Literal["lines"] = "lines"


Exhibit = Listing | Scores | Heatmap | Map | Scatter | Passages | Album | Lines


@dataclass(frozen=True)
class TaskFigures:
    """A task's own figures, and the findings that came of making them.

    Any ``advice`` stands in for the ladder's, as the next step where no finding is grave.
    """

    exhibits: tuple[Exhibit, ...] = ()
    findings: tuple[Finding, ...] = ()
    advice: str = ""
