"""What is said beside each gap of a ladder, on the page and in the terminal alike."""

from collections.abc import Sequence

from rung.core.records import Finding, Gap, Rung
from rung.diagnosis.gaps import KINDS

MARKS = LARGEST, FIRST = "largest", "close first"


def remarks(
    rungs: Sequence[Rung], gaps: Sequence[Gap], findings: Sequence[Finding]
) -> dict[Gap, str]:
    """The remark beside each gap, such as "within noise".

    One clear gap gets a mark: the one that the findings put first, or else the largest.
    """
    lone = {rung.rung for rung in rungs if rung.examples == 1}
    said = {gap: _doubt(gap, lone) for gap in gaps}
    if clear := [gap for gap in gaps if gap.low > 0 and not said[gap]]:
        largest = max(clear, key=lambda gap: gap.value)
        by_kind = {KINDS.get(gap.name): gap for gap in clear if gap.lower != "test"}
        first = next((by_kind[f.kind] for f in findings if f.kind in by_kind), largest)
        said[first] = LARGEST if first == largest else FIRST
    return said


def _doubt(gap: Gap, lone: set[str]) -> str:
    if lone & {gap.upper, gap.lower}:
        return "on one example"
    return "within noise" if gap.low <= 0 <= gap.high else ""
