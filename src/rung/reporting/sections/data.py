"""The data: how its columns were read, and the figures behind its checks."""

from collections.abc import Sequence

from rung.diagnosis.data import DataChecks
from rung.diagnosis.data.imbalance import Balance
from rung.records import Estimate, Role
from rung.reporting.blocks import (
    Block,
    Cell,
    Fold,
    Text,
    Track,
    Tracks,
    clipped,
    figures,
    heading,
    hint,
    listed,
    prose,
    table,
)
from rung.reporting.document import Document
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.strip import Strip
from rung.reporting.drawing.svg import meter
from rung.reporting.figures import AREA, PERCENT, format_count

_CLASSES_SHOWN, _NAMES_SHOWN = 10, 100


def checks(document: Document) -> list[Block]:
    if (found := document.analysis.data) is None:
        return []
    details = {
        "Leakage": ("leakage", _leaks(found)),
        "Copies": ("duplicates", _copies(found)),
        "Ids": ("id-column", []),
        "Imbalance": ("imbalance", []),
        "Shift": ("shift", _shifts(found)),
    }
    rows, blocks = list[list[Cell | str]](), list[Block]()
    for name, (kind, own) in details.items():
        raised = [one for one in document.summary.findings if one.kind == kind]
        worst = raised[0].severity if raised else ""
        subjects = listed(list(dict.fromkeys(one.subject for one in raised)), 5)
        rows.append([name, Cell(badge=worst or "no finding", tone=worst or "good"), subjects])
        blocks += [heading(name), *own] if own else []
    balances = figures([_balance(one) for one in found.balances if one.counts], shown=2)
    if balances and all(one.kind != "imbalance" for one in document.summary.findings):
        balances = [Fold("The size of each class", balances)]
    return [*table(("Check", "Result", "About"), rows, words=3), *blocks, *balances]


def _leaks(found: DataChecks) -> list[Block]:
    rows = [
        [
            Cell(listed(one.columns, 8), clipped(one.formula, 160)),
            Cell(clipped(one.target)),
            Cell(PERCENT.level(one.explained)),
            Cell(PERCENT.level(one.others)),
        ]
        for one in found.leaks
    ]
    return table(("Columns", "Target", "They explain", "All others explain"), rows, words=2)


def _copies(found: DataChecks) -> list[Block]:
    rows = [
        [
            Cell(f"{one.part}, {'exact' if one.exact else 'near'}"),
            Cell(PERCENT.level(one.share), f"{one.count:,} of {one.examples:,}"),
            Cell(PERCENT.level(one.usual)),
        ]
        for one in found.overlaps
        if one.count
    ]
    return table(("Set", "With a copy in train", "Within train"), rows)


def _shifts(found: DataChecks) -> list[Block]:
    rows = [
        [
            Cell(clipped(one.name), f"in {shift.part}"),
            Cell(clipped(one.change, 160)),
            Cell(PERCENT.level(one.size), picture=meter(one.size, "c1")),
        ]
        for shift in found.shifts
        for one in (*shift.labels, *shift.columns)
        if one.shifted
    ]
    words = "A distance is the share of the examples that would have to change to match train."
    for shift in found.shifts:
        if shift.auc is not None:
            area = AREA.number(shift.auc)
            words += f" A classifier tells {shift.part} from train with an AUC of {area}."
    head = ("Column", "Change from train", "Distance")
    return [*table(head, rows, words=2, shown=6), hint(words)] if rows else []


def _balance(found: Balance) -> Tracks:
    pairs = sorted(zip(found.counts, map(str, found.classes), strict=True), key=lambda p: -p[0])
    words, half = "", _CLASSES_SHOWN // 2
    if len(pairs) > _CLASSES_SHOWN:
        words = f"The {half} commonest and the {half} rarest of {len(pairs):,} classes."
        pairs = pairs[:half] + pairs[-half:]
    strip = Strip(Scale.linear([0, *found.counts], whole=True))
    tracks = [
        Track(
            Cell(clipped(name, 40)),
            strip.bar("", Estimate(count, count, count), "c0"),
            Cell(f"{count:,}"),
            "low",
        )
        for count, name in pairs
    ]
    title = f"Training examples in each class of {clipped(found.target, 40)}"
    return Tracks(title, tracks, strip.axis(), words)


def _alike(roles: Sequence[Role], use: str) -> list[list[Cell]]:
    """Columns that were read alike share a row."""
    names: dict[tuple[str, str], list[str]] = {}
    for role in roles:
        names.setdefault((role.kind, role.detail), []).append(role.name)
    return [
        [
            Cell(listed(own, _NAMES_SHOWN), badge=use),
            Cell(kind, format_count(len(own), "column") if own[1:] else ""),
            Cell(prose(clipped(detail, 300))),
        ]
        for (kind, detail), own in names.items()
    ]


def columns(document: Document) -> list[Block]:
    summary = document.summary
    rows = _alike(summary.targets, "target") + _alike(summary.inputs, "")
    split = [Text(f"The split: {summary.split}.")] * bool(summary.split)
    return [*table(("Name", "Read as", "Detail"), rows, words=3, shown=16), *split]
