"""Results as plain text, for the terminal and for ``print``."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence

from rung.records import Estimate, Evaluation, Finding, Gap, Role, Rung, Summary
from rung.reporting import figures

_BAR = 12
_NAMES_SHOWN = 12
_SCORES_SHOWN = 10


def _wrapped(label: str, text: str, indent: int = 12) -> str:
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 110)
    printable = "".join(c if c.isprintable() else " " for c in text)
    return textwrap.fill(
        printable,
        width,
        initial_indent=f"  {label}".ljust(indent),
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  "
        + "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def ladder_lines(metric: str, share: bool, rungs: Sequence[Rung], gaps: Sequence[Gap]) -> list[str]:
    if not rungs:
        return []
    like = max(rung.error for rung in rungs)
    into = {gap.lower: gap for gap in gaps}
    tallest = max((gap.value for gap in gaps), default=0.0)
    largest = max((gap for gap in gaps if gap.low > 0), key=lambda gap: gap.value, default=None)
    rows = []
    for rung in rungs:
        low, high = (figures.number(end, share, like) for end in (rung.low, rung.high))
        row = [
            rung.rung,
            figures.level(rung.error, share, like),
            f"({low} to {high})",
            "",
            "",
            "",
            "",
        ]
        if rung.rung == "human":
            row[2] = ""
        if gap := into.get(rung.rung):
            row[3] = "█" * round(_BAR * max(gap.value, 0) / max(tallest, like / 2, 1e-300))
            row[4:6] = gap.name, figures.number(gap.value, share, like)
            row[6] = "within noise" if gap.low <= 0 <= gap.high else ""
            row[6] = "← largest" if gap is largest and len(gaps) > 1 else row[6]
        rows.append(row)
    return [f"  Error by {metric}, with 95% intervals", "", *_aligned(rows, "<><<<><")]


def _columns(roles: Sequence[Role]) -> list[str]:
    names: dict[str, list[str]] = {}
    for role in roles:
        kind = f"left out ({role.kind})" if role.detail == "left out" else role.kind
        names.setdefault(kind, []).append(role.name)
    lines = []
    for kind, each in names.items():
        more = f" and {len(each) - _NAMES_SHOWN:,} more" if len(each) > _NAMES_SHOWN else ""
        lines.append(f"{kind}: {', '.join(each[:_NAMES_SHOWN])}{more}")
    return lines


def role_lines(targets: Sequence[Role], inputs: Sequence[Role]) -> list[str]:
    each = [f"{role.name}: {role.kind} ({role.detail})" for role in targets]
    lines = each if len(each) <= 3 else _columns(targets)
    labelled = [("Target", lines), ("Inputs", _columns(inputs))]
    return [
        _wrapped("" if i else label, line) for label, own in labelled for i, line in enumerate(own)
    ]


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    return [
        _wrapped(one.severity, f"{one.kind}: {one.message} {one.advice}".strip())
        for one in findings
    ]


def _score_lines(scores: Mapping[str, Estimate], shares: Sequence[str]) -> list[str]:
    rows = [(name, figures.with_interval(one, name in shares)) for name, one in scores.items()]
    return _aligned(rows, "<<")


def blocks(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def summary_text(summary: Summary) -> str:
    about = [
        _wrapped("Data", f"{summary.data}, as the task {summary.task}"),
        *role_lines(summary.targets, summary.inputs),
        _wrapped("Split", summary.split),
        _wrapped("Model", f"{summary.model}, in {summary.seconds:.0f} s"),
        *(_wrapped("Resumed", change) for change in summary.changes),
    ]
    share = summary.metric in summary.shares
    ladder = ladder_lines(summary.metric, share, summary.ladder, summary.gaps)
    last, scores = list(summary.scores.items())[-1]
    usual = (summary.metric, "accuracy", "auc", "log_loss", "rmse", "mae", "r2")
    names = [name for name in scores if name in usual or name.startswith("adversarial_")]
    listed = ", ".join(f"{n} {figures.level(scores[n].value, n in summary.shares)}" for n in names)
    ending = [_wrapped("Next", summary.advice), f"  Report    {summary.run}/report.html"]
    if summary.interrupted:
        ending[0] = _wrapped(
            "Next", f"It was stopped early: rung train --resume --out {summary.run}"
        )
    findings = finding_lines(summary.findings)
    return blocks(about, ladder, [_wrapped(f"On {last}", listed)], findings, ending)


def evaluation_text(evaluation: Evaluation, shares: Sequence[str]) -> str:
    title = f"  Scores on {evaluation.examples:,} examples, with 95% intervals"
    scores = _score_lines(evaluation.scores, shares)
    return blocks([title], scores, finding_lines(evaluation.findings))
