"""Results as plain text, for the terminal and for ``print``."""

import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rung.records import Estimate, Finding, Gap, Role, Rung, Summary
from rung.reporting import figures
from rung.reporting.lines import aligned, blocks, printable, wrapped
from rung.search.tuning.space import spelled

if TYPE_CHECKING:
    from rung.diagnosis.record import Analysis
    from rung.diagnosis.slices import ErrorTable
    from rung.fit.applying import Evaluation
    from rung.fit.checking import Check
    from rung.search.tuning.record import Tuning

_BAR = 12
_NAMES_SHOWN = 12
_SLICES_SHOWN = 3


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
    return [f"  Error by {metric}, with 95% intervals", "", *aligned(rows, "<><<<><")]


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
        wrapped("" if i else label, line) for label, own in labelled for i, line in enumerate(own)
    ]


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    return [
        wrapped(one.severity, f"{one.kind}: {one.message} {one.advice}".strip()) for one in findings
    ]


def _score_lines(scores: Mapping[str, Estimate], shares: Sequence[str]) -> list[str]:
    rows = [(name, figures.with_interval(one, name in shares)) for name, one in scores.items()]
    return aligned(rows, "<<")


def _error_lines(table: "ErrorTable | None", share: bool) -> list[str]:
    """The slices that are clearly worse than the rest, and all of the user's tags."""
    if table is None:
        return []
    tags = [one for one in table.slices if one.kind == "tag"]
    chosen = [one for one in table.slices if one.significant and one.kind != "tag"][:_SLICES_SHOWN]
    rows = [
        (
            printable(one.description)[:60],
            f"{one.examples:,}",
            f"{one.error_share:.0%}",
            "" if one.gain is None else figures.number(one.gain, share),
        )
        for one in (*tags, *chosen)
    ]
    head = (f"Errors on {table.split}", "examples", "of the errors", "to gain")
    return aligned([head, *rows], "<>>>") if rows else []


def outcome(summary: Summary) -> str:
    """What came of ``rung improve``."""
    record, share = summary.improvement, summary.metric in summary.shares
    assert record is not None
    kept = sum(step.kept for step in record.steps)
    text = f"Kept {kept} of {figures.counted(len(record.steps), 'change')} to {record.parent}."
    if not kept:
        text = f"The model is still that of {record.parent}."
    text += f" It ended since {record.ended}."
    if (before := record.test_before) is not None and (gain := record.test_gain):
        was, now = (figures.level(error, share, before) for error in (before, before - gain.value))
        value, low, high = (figures.number(x, share, before) for x in vars(gain).values())
        text += f" The test error went from {was} to {now}, a gain of {value} ({low} to {high})."
    return text


def _step_lines(summary: Summary) -> list[str]:
    if (record := summary.improvement) is None:
        return []
    share, rows = summary.metric in summary.shares, []
    for step in record.steps:
        errors = (figures.level(error, share, step.before) for error in (step.before, step.after))
        first, *rest = textwrap.wrap(printable(step.change), 44, break_on_hyphens=False)
        result = "kept" if step.kept else f"taken back: {step.reason}"
        rows += [(step.finding, first, *errors, result), *(("", one, "", "", "") for one in rest)]
    head = ("Finding", "Change", "dev before", "after", "")
    lines = [*aligned([head, *rows], "<<>><"), ""] if rows else []
    lines.append(wrapped("Result", outcome(summary)))
    return lines + [wrapped("For you", f"{one.kind}: {one.message}") for one in record.chores]


def objective_name(found: "Tuning") -> str:
    return "dev loss" if found.objective == "loss" else f"dev error by {found.objective}"


def search_outcome(found: "Tuning") -> str:
    """What came of ``rung tune``."""
    text = f"{figures.counted(len(found.trials), 'trial')} in {found.seconds:,.0f} s"
    text += f" on {found.workers} workers" * (found.workers > 1)
    text += f", {sum(one.status == 'finished' for one in found.trials):,} of them at full length. "
    text += f"The winner's {objective_name(found)} is {figures.level(found.error, found.share)}."
    return text + " No trial met every requirement, and it came nearest." * (not found.met)


def _search_lines(found: "Tuning | None") -> list[str]:
    if found is None:
        return []
    values = (f"{name}={spelled(value)}" for name, value in found.winner.items())
    most = [f"{name} {share:.0%}" for name, share in found.importance.items() if share >= 0.05]
    lines = [wrapped("Search", search_outcome(found)), wrapped("Winner", ", ".join(values))]
    return lines + [wrapped("Mattered", ", ".join(most))] * bool(most)


def summary_text(
    summary: Summary, analysis: "Analysis | None" = None, tuning: "Tuning | None" = None
) -> str:
    about = [
        wrapped(
            "Data", f"{summary.data}, as the task {summary.task}" if summary.model else summary.data
        )
    ]
    about += role_lines(summary.targets, summary.inputs)
    if summary.model:
        about += [wrapped("Split", summary.split)]
        about += [wrapped("Model", f"{summary.model}, in {summary.seconds:.0f} s")]
        about += [wrapped("Resumed", change) for change in summary.changes]
    share = summary.metric in summary.shares
    ladder = ladder_lines(summary.metric, share, summary.ladder, summary.gaps)
    last, scores = list(summary.scores.items())[-1]
    usual: tuple[str, ...] = (summary.metric, "accuracy", "auc", "log_loss", "rmse", "mae", "r2")
    usual += ("recall", "false_alarms_per_hour") * ("false_alarms_per_hour" in scores)
    names = [name for name in scores if name in usual or name.startswith("adversarial_")]
    listed = ", ".join(f"{n} {figures.level(scores[n].value, n in summary.shares)}" for n in names)
    results = [wrapped(f"On {last}", listed)]
    if analysis:
        results += [wrapped("Threshold", analysis.thresholds)] * bool(analysis.thresholds)
        results += [
            wrapped("Required", f"{one.requirement}: {'met' if one.met else 'missed'}")
            for one in analysis.verdicts
        ]
    advice = summary.advice
    if summary.interrupted or (tuning and tuning.interrupted):
        verb = "tune" if tuning else "train"
        advice = f"It was stopped. Go on: rung {verb} --resume --out {shlex.quote(summary.run)}"
    ending = [wrapped("Next", advice)] + [f"  Report    {Path(summary.run, 'report.html')}"] * bool(
        summary.run
    )
    errors = _error_lines(analysis.errors, share) if analysis else []
    return blocks(
        about,
        _search_lines(tuning),
        ladder,
        results,
        errors,
        finding_lines(summary.findings),
        _step_lines(summary),
        ending,
    )


def evaluation_text(evaluation: "Evaluation", shares: Sequence[str]) -> str:
    title = f"  Scores on {evaluation.examples:,} examples, with 95% intervals"
    scores = _score_lines(evaluation.scores, shares)
    errors = _error_lines(evaluation.errors, evaluation.metric in shares)
    return blocks([title], scores, errors, finding_lines(evaluation.findings))


def check_text(check: "Check") -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in check.examples.items())
    about = [wrapped("Task", check.task), *role_lines(check.targets, check.inputs)]
    about += [wrapped("Split", f"{check.split}: {counts}")]
    return blocks(about, finding_lines(check.findings) or ["  Nothing was found."])
