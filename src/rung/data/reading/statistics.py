"""The files of statistics packages as frames: Weka's ARFF, Stata, SPSS and SAS."""

import io
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rung.core.errors import RungError, listing, missing_extra
from rung.data.reading.cells import format_cell
from rung.data.reading.sheet import Known, check_width
from rung.data.reading.streams import find_encoding, format_suffix, open_text, seekable
from rung.data.table import type_flag
from rung.data.trees import File
from rung.settings import Reading

_READERS = {  # The package, and pyreadstat's function.
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
SUFFIXES = (".arff", *_READERS)
_DATE = re.compile(r"""(?i)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*""")
_NO_ANSWER = re.compile(
    r"(?i)\W*(?:[-\d]+\W+)?(?:do(?:n\W?t|es ?n\W?t| not) know|refus(?:ed|al)|declined"
    r"|dk|n/?a|iap"
    r"|no (?:answer|response|data)|(?:in|not )applicable|missing|unknown|skipped|prefer not to \w+"
    r"|not (?:answered|asked|ascertained|available|known|reported|stated|in universe)"
    r"|wei(?:ß|ss) nicht|keine angabe|verweigert|ne sait pas|refus|no sabe|no contesta)"
    r"(?:\s*[/,(].*|\W*| to answer)"
)


@dataclass(frozen=True, eq=False)
class Content:
    """A file's rows, with the ``missing_codes`` and ``remarks`` of their sheet."""

    frame: pd.DataFrame
    missing_codes: dict[str, tuple[float, ...]] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)


def read_frame(file: File, reading: Reading, known: Known | None) -> Content:
    """A file's rows, with its value labels as categories and its missing values as NaN."""
    if (suffix := format_suffix(file)) == ".arff":
        return Content(_read_arff(file, reading))
    package, function = _READERS[suffix]
    try:
        import pyreadstat
    except ImportError:
        raise missing_extra(f"Reading {file}, a file of {package},", "stats") from None
    options = {"encoding": reading.encoding} if reading.encoding and suffix != ".por" else {}
    try:
        frame, about = getattr(pyreadstat, function)(seekable(file, reading), **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise RungError(f"Cannot read {file} as a file of {package}: {error}.") from error
    kinds = {column.name: column.kind for column in known.types} if known else {}
    content, unnamed = Content(frame), []
    for name, labels in about.variable_value_labels.items():
        kind = kinds.get(name) or reading.type.get(name)
        is_nominal = about.variable_measure.get(name) == "nominal"
        no_answers = {value for value, label in labels.items() if _NO_ANSWER.fullmatch(label)}
        answers = set(frame[name].dropna().unique()) - no_answers
        if kind != "number" and (kind or _are_categories(answers, labels, is_nominal)):
            frame[name] = _with_labels(frame[name], labels)
            continue
        if reading.na_values == "auto":
            codes = (float(code) for code in no_answers if not isinstance(code, str))
            content.missing_codes[name] = tuple(sorted(codes))
        if not kind and not answers.isdisjoint(labels):
            unnamed.append(name)
    if unnamed:
        content.remarks["value labels"] = (
            f"Too few values have labels in {listing(unnamed)}, so the labels are not used. "
            f"For categories: {type_flag(unnamed[0], 'category')}"
        )
    return content


def _are_categories(values: Set[Any], labels: Mapping[Any, str], is_nominal: bool) -> bool:
    """Whether most values have a label. A scale may have them at its ends and its middle."""
    named, bare = values & labels.keys(), values - labels.keys()
    if not bare or len(named) <= len(bare):
        return not bare
    is_scale = not is_nominal and min(named) < min(bare) and max(bare) < max(named)
    return not is_scale or len(named) > 2 * len(bare)


def _with_labels(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """A value with no label is a category by its own spelling."""
    return column.map(lambda value: labels.get(value) or format_cell(value) or None).astype(
        "category"
    )


def _read_arff(file: File, reading: Reading) -> pd.DataFrame:
    try:
        import arff
    except ImportError:
        raise missing_extra(f"Reading {file}, an ARFF file,", "stats") from None
    with open_text(file, find_encoding(file, reading), reading) as stream:
        # The library lacks the type for dates, which are typed as any other table's are.
        text = io.StringIO("".join(_DATE.sub(r"\1string", line) for line in stream))
    try:
        content = arff.load(text, return_type=arff.DENSE_GEN)
        types = dict(content["attributes"])
        check_width(len(types), str(file), reading)
        frame = pd.DataFrame(list(content["data"]), columns=list(types))
    except arff.ArffException as error:
        raise RungError(f"Cannot read {file} as ARFF: {error}") from error
    return frame.astype({name: "category" for name in types if isinstance(types[name], list)})
