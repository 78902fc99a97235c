"""The files of statistics packages as frames: Weka's ARFF, Stata, SPSS and SAS."""

import io
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from rung.core.errors import RungError, missing_extra
from rung.data.reading.cells import format_cell
from rung.data.reading.sheet import Known, check_width
from rung.data.reading.streams import find_encoding, format_suffix, open_text, seekable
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


def read_frame(file: File, reading: Reading, known: Known | None) -> pd.DataFrame:
    """A file's rows, with its value labels as categories and its missing values as NaN."""
    if (suffix := format_suffix(file)) == ".arff":
        return _read_arff(file, reading)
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
    for name, labels in about.variable_value_labels.items():
        kind = kinds.get(name) or reading.type.get(name)
        is_nominal = about.variable_measure.get(name) == "nominal"
        if kind != "number" and (kind or is_nominal or frame[name].dropna().isin(labels).all()):
            frame[name] = _with_labels(frame[name], labels)
    return frame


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
