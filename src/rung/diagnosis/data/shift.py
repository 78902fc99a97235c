"""Distribution shift and drift: how held-out or new examples differ from the training examples.

They may differ in single columns, in their labels, or only as a whole (Rabanser et al., Failing
loudly, 2019).
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rung.core.records import Finding, Head, Severity
from rung.diagnosis.data.joint import changed_pair, two_sample_test
from rung.diagnosis.data.parts import CheckSetup, DataPart
from rung.diagnosis.data.profiles import ColumnShift, Profile, compare, profile
from rung.diagnosis.data.wording import percent

LARGE = 0.3
SEPARABLE = 0.6
_MAX_NAMED = 3
_MAX_RECORDS = 50
_CALENDAR_NAME = re.compile(
    r"([a-z]+ )?(?<!per )(year|yr|quarter|qtr|season|month|mnth|week|weekday|day|period)"
    r"( ?(of ?(year|month|week)|number|num|no|index|id))?"
)
_ADVICE = {
    "dev": "If dev is what the model will meet, train on more examples like it. "
    "If not, look for a change of units, coding or source.",
    "test": "Draw dev and test from the same source: the one that the model will meet.",
    "new": "Look for a change of units, coding or source. If the change is real, train again "
    "with such examples, and give some as --dev.",
}
_BY_TIME = (
    "Some shift is expected in a split by time, and the scores allow for it. Train again as data "
    "comes in."
)


@dataclass(frozen=True)
class Shift:
    """How ``part`` differs from train. ``columns`` and ``labels`` run from the most shifted.

    ``auc`` is that of a classifier which tells the two apart, where one was fitted.
    """

    part: str
    columns: tuple[ColumnShift, ...]
    labels: tuple[ColumnShift, ...]
    auc: float | None
    findings: tuple[Finding, ...]

    @property
    def most_shifted(self) -> tuple[str, ...]:
        """Up to three names, for "most in ... and ...". Dates come last: they always move on."""
        shifted = _shifted_columns(self.columns)
        return tuple(c.name for c in shifted[:_MAX_NAMED] if c.size >= shifted[0].size / 2)


def drift(
    stored: Profile,
    properties: pd.DataFrame,
    groups: np.ndarray | None = None,
    part: str = "new",
    time_columns: Collection[str] | None = None,
) -> Shift:
    """Test new data, or the named ``part``, for drift from the profile of the training data.

    ``time_columns`` are those of a split in time, if there was one. The calendar always moves on,
    and takes the seasons with it. So where it has, no shift is a problem in itself.
    """
    columns, counters = compare(stored, properties, groups), _continued_counters(stored, properties)
    named = {*counters, *(time_columns or ())}
    calendar = [shift for shift in columns if shift.shifted and _is_calendar(shift, named)]
    others = tuple(replace(c, shifted=False) if c in calendar else c for c in columns)
    findings = _column_findings(part, others, by_time=False)
    if calendar or time_columns is not None:
        findings = [replace(finding, severity="warning") for finding in findings]
    if calendar:
        message = f"The {part} examples are from another time: {_format_shifts(calendar)}."
        findings.append(Finding("shift", "note", calendar[0].name, message, "That is expected."))
    return Shift(part, columns[:_MAX_RECORDS], (), None, tuple(findings))


def _is_calendar(column: ColumnShift, named: Collection[str]) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column.name).lower().strip()
    return column.kind == "date" or column.name in named or bool(_CALENDAR_NAME.fullmatch(words))


def _continued_counters(stored: Profile, properties: pd.DataFrame) -> list[str]:
    """Whole numbers that take up about where training's ended, as the number of a period does."""
    names = []
    for column in stored.columns:
        if column.extremes and column.name in properties:
            (low, high), values = column.extremes, properties[column.name].dropna()
            if values.dtype.kind in "fiu" and high <= values.min() <= high + (high - low) / 2:
                names += [column.name] if (values % 1 == 0).all() else []
    return names


def find_shift(stored: Profile, train: DataPart, part: DataPart, setup: CheckSetup) -> Shift:
    """Test a held-out part for a shift from train: in its columns, its labels, or jointly."""
    columns = compare(stored, part.properties, _units(part))
    known = profile(_labels(train.truth, setup.heads), _units(train))
    labels = compare(known, _labels(part.truth, setup.heads), _units(part))
    findings = _column_findings(part.name, columns, setup.by_time)
    findings += _label_findings(part.name, labels, setup.by_time)
    auc = None
    if not findings and (separated := two_sample_test(train, part, setup)):
        auc, errors = separated
        if auc >= SEPARABLE and errors >= 3.1:
            findings.append(_joint_finding(train, part, auc, setup))
    return Shift(part.name, columns[:_MAX_RECORDS], labels[:_MAX_RECORDS], auc, tuple(findings))


def differing_columns(part: DataPart, other: DataPart) -> set[str]:
    """The names of the columns whose distributions differ between two parts."""
    columns = compare(profile(part.properties, _units(part)), other.properties, _units(other))
    return {column.name for column in columns if column.shifted}


def training_profile(train: DataPart) -> Profile:
    """The profile of the training examples, in which groups and duplicates count for less."""
    return profile(train.properties, _units(train))


def _units(part: DataPart) -> np.ndarray | None:
    """What moves together in a split: a group, or else a set of duplicates."""
    return part.digests if part.groups is None else part.groups


def _labels(truth: np.ndarray, heads: tuple[Head, ...]) -> pd.DataFrame:
    columns = {}
    for head, values in zip(heads, truth.T, strict=True):
        names = np.array([*map(str, head.classes), None], object)
        codes = np.nan_to_num(values, nan=-1).astype(int) if head.classes else None
        columns[head.name] = values if codes is None else pd.Categorical(names[codes])
    return pd.DataFrame(columns)


def _shifted_columns(columns: tuple[ColumnShift, ...]) -> list[ColumnShift]:
    return sorted((c for c in columns if c.shifted), key=lambda c: c.kind == "date")


def _format_shifts(shifted: list[ColumnShift]) -> str:
    return "; ".join(f"{column.name!r} ({column.change})" for column in shifted[:_MAX_NAMED])


def _finding(
    part: str, subject: str, severity: Severity, message: str, *, by_time: bool
) -> Finding:
    advice = _BY_TIME if by_time else _ADVICE.get(part, _ADVICE["dev"])
    subject = "test" if part == "test" else subject
    return Finding("shift", "note" if by_time else severity, subject, message, advice)


def _column_findings(part: str, columns: tuple[ColumnShift, ...], by_time: bool) -> list[Finding]:
    if not (shifted := _shifted_columns(columns)):
        return []
    first = shifted[0]
    severity: Severity = "problem" if first.size >= LARGE and first.p_value < 1e-6 else "warning"
    message = (
        f"The {part} examples differ from the training examples in {len(shifted):,} of "
        f"{len(columns):,} properties{', most in' if shifted[_MAX_NAMED:] else ':'} "
        f"{_format_shifts(shifted)}. To match in {first.name!r}, {percent(first.size)} of them "
        "would have to change."
    )
    severity = "note" if first.kind == "date" else severity
    return [_finding(part, first.name, severity, message, by_time=by_time)]


def _label_findings(part: str, labels: tuple[ColumnShift, ...], by_time: bool) -> list[Finding]:
    if not (shifted := _shifted_columns(labels)):
        return []
    message = f"The {part} labels differ from the training labels: {_format_shifts(shifted)}."
    return [_finding(part, shifted[0].name, "warning", message, by_time=by_time)]


def _joint_finding(train: DataPart, part: DataPart, auc: float, setup: CheckSetup) -> Finding:
    message = (
        f"No single property differs clearly, but a classifier tells {part.name} examples from "
        f"training examples with an AUC of {auc:.2f}, where 0.5 is chance."
    )
    subject = part.name
    if pair := changed_pair(train, part):
        subject, second, before, after = pair
        message += (
            f" The correlation of {subject!r} and {second!r} goes from {before:.2f} to {after:.2f}."
        )
    return _finding(part.name, subject, "warning", message, by_time=setup.by_time)
