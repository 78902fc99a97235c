"""One order for the findings of all the checks: by severity, and causes before their effects."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from rung.diagnosis.ladder import Ladder
from rung.diagnosis.training.causes import CONSEQUENCES
from rung.records import Finding, Severity

_LADDER = ("mismatch", "bias", "variance")
_ORDER = (
    "leakage",
    *CONSEQUENCES,
    "duplicates",
    "id-column",
    "constraint",
    "mismatch",
    "shift",
    "label-errors",
    "bias",
    "weak-slice",
    "variance",
    "imbalance",
    "baseline-wins",
    "miscalibration",
    "dev-overfit",
    "small-dev",
    "input",
)
_OF_A_POOR_MODEL = ("baseline-wins", "weak-slice", "miscalibration", "label-errors", "small-dev")
_EFFECTS = {
    **dict.fromkeys(CONSEQUENCES, ("bias", *_OF_A_POOR_MODEL)),
    "bias": _OF_A_POOR_MODEL,
    "mismatch": _OF_A_POOR_MODEL,
}


def _place(finding: Finding) -> tuple[int, bool, int]:
    severity = get_args(Severity).index(finding.severity)
    return severity, finding.subject == "test", _ORDER.index(finding.kind)


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """What a grave finding would bring about anyway becomes a note that points to it."""
    found = sorted(dict.fromkeys(findings), key=_place)
    causes = [one for one in found if one.severity != "note" and one.subject != "test"]

    def weighed(finding: Finding) -> Finding:
        for cause in causes:
            grave = cause.severity == "problem" or finding.severity == "warning"
            if (
                grave
                and finding.severity != "note"
                and finding.kind in _EFFECTS.get(cause.kind, ())
            ):
                advice = f"Mend {cause.kind} first: it is the likely cause."
                return replace(finding, severity="note", advice=advice)
        return finding

    return tuple(sorted(map(weighed, found), key=_place))


def next_step(findings: Sequence[Finding], ladder: Ladder) -> str:
    """The advice of the first grave finding that was made without test, or else the ladder's."""
    for one in findings:
        if one.severity != "note" and one.subject != "test" and one.advice:
            return ladder.advice if one.kind in _LADDER else f"{one.message} {one.advice}"
    return ladder.advice
