"""Results as plain text, for the terminal and for ``print``."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from rung.diagnosis.record import Analysis
from rung.diagnosis.weak_slices import Slice
from rung.errors import shell_quote
from rung.fit.checks import Check
from rung.fit.evaluation import Evaluation
from rung.fit.improvement.remedies import treatable
from rung.records import IN_MEMORY, Estimate, Finding, Gap, Role, Rung, Summary
from rung.reporting import figures
from rung.reporting.blocks import clipped
from rung.reporting.lines import align_columns, blocks, printable, wrap
from rung.reporting.remarks import MARKS, remarks
from rung.search.tuning.record import Tuning
from rung.settings.parsing import format_setting

_BAR = 12
_NAMES_SHOWN = 12
_SLICES_SHOWN = 3
_OF_READING = ("input", "id-column", "information-loss")
_BACKTEST = "This is a backtest. The stored model was then trained on the newest rows too."
_FINAL = "The stored model was then trained again on all rows, so no rung is its own."


def ladder_lines(
    metric: str,
    share: bool,
    rungs: Sequence[Rung],
    gaps: Sequence[Gap],
    findings: Sequence[Finding] = (),
) -> list[str]:
    if not rungs:
        return []
    like = max(rung.error for rung in rungs)
    into, said = {gap.lower: gap for gap in gaps}, remarks(rungs, gaps, findings)
    tallest = max((gap.value for gap in gaps), default=0.0)
    rows = []
    for rung in rungs:
        interval = figures.format_interval(rung.low, rung.high, share, like)
        row = [rung.rung, figures.level(rung.error, share, like), interval, "", "", "", ""]
        if gap := into.get(rung.rung):
            row[3] = "█" * round(_BAR * max(gap.value, 0) / max(tallest, like / 2, 1e-300))
            row[4:] = gap.name, figures.number(gap.value, share, like), said[gap]
            if said[gap] in MARKS:
                row[6] = f"← {said[gap]}" * (len(gaps) > 1)
        rows.append(row)
    return [f"  Error by {metric}, with 95% intervals", "", *align_columns(rows, "<><<<><")]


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
    return [wrap("" if i else label, line) for label, own in labelled for i, line in enumerate(own)]


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    return [
        wrap(one.severity, f"{one.kind}: {one.message} {one.advice}".strip()) for one in findings
    ]


def _score_lines(scores: Mapping[str, Estimate], shares: Sequence[str]) -> list[str]:
    rows = [(name, figures.with_interval(one, name in shares)) for name, one in scores.items()]
    return align_columns(rows, "<<")


def _error_lines(title: str, slices: Sequence[Slice], share: bool) -> list[str]:
    """The slices that are clearly worse than the rest, and all of the user's tags."""
    tags = [one for one in slices if one.kind == "tag"]
    chosen = [one for one in slices if one.significant and one.kind != "tag"][:_SLICES_SHOWN]
    rows = [
        (
            printable(clipped(one.description, 60)),
            f"{one.examples:,}",
            f"{one.error_share:.0%}",
            "" if one.gain is None else figures.number(one.gain, share),
        )
        for one in (*tags, *chosen)
    ]
    head = (title, "examples", "of the errors", "to gain")
    return align_columns([head, *rows], "<>>>") if rows else []


def outcome(summary: Summary) -> str:
    """What came of ``rung improve``."""
    record, share = summary.improvement, summary.metric in summary.shares
    assert record is not None
    kept = sum(step.kept for step in record.steps)
    text = f"Kept {kept} of {figures.format_count(len(record.steps), 'change')} to {record.parent}."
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
    lines = [*align_columns([head, *rows], "<<>><"), ""] if rows else []
    lines.append(wrap("Result", outcome(summary)))
    return lines + [wrap("For you", f"{one.kind}: {one.message}") for one in record.chores]


def objective_name(found: Tuning) -> str:
    return "dev loss" if found.objective == "loss" else f"dev error by {found.objective}"


def search_outcome(found: Tuning) -> str:
    """What came of ``rung tune``."""
    if not found.trials:
        cause = "It was stopped first" if found.interrupted else "The budget had no room for one"
        return f"No search. {cause}, so this is rung train's model. --trials N forces a search."
    text = f"{figures.format_count(len(found.trials), 'trial')} in {found.seconds:,.0f} s"
    text += f" on {found.workers} workers" * (found.workers > 1)
    text += f", {sum(one.status == 'finished' for one in found.trials):,} of them at full length. "
    text += f"The winner's {objective_name(found)} is {figures.level(found.error, found.share)}."
    text += " No trial met every requirement, and it came nearest." * (not found.met)
    if found.baseline_error is not None:
        text += f" rung train's model has {figures.level(found.baseline_error, found.share)}, so "
        text += "that is stored." if found.shipped == "baseline" else "the winner is stored."
    return text


def _search_lines(found: Tuning | None) -> list[str]:
    if found is None:
        return []
    if not found.trials:
        return [wrap("Search", search_outcome(found))]
    values = (f"{name}={format_setting(value)}" for name, value in found.winner.items())
    most = [f"{name} {share:.0%}" for name, share in found.importance.items() if share >= 0.05]
    lines = [wrap("Search", search_outcome(found)), wrap("Winner", ", ".join(values))]
    return lines + [wrap("Mattered", ", ".join(most))] * bool(most)


def summary_text(
    summary: Summary, analysis: Analysis | None = None, tuning: Tuning | None = None
) -> str:
    about = [
        wrap(
            "Data", f"{summary.data}, as the task {summary.task}" if summary.model else summary.data
        )
    ]
    about += role_lines(summary.targets, summary.inputs)
    if summary.model:
        about += [wrap("Split", summary.split)]
        about += [wrap("Model", f"{summary.model}, in {summary.seconds:.0f} s")]
        about += [wrap("Resumed", change) for change in summary.changes]
    share = summary.metric in summary.shares
    ladder = ladder_lines(summary.metric, share, summary.ladder, summary.gaps, summary.findings)
    if summary.final and ladder:
        ladder += ["", wrap("", _BACKTEST if "by time" in summary.split else _FINAL)]
    last, scores = list(summary.scores.items())[-1]
    usual: tuple[str, ...] = (summary.metric, "accuracy", "auc", "log_loss", "rmse", "mae", "r2")
    usual += ("recall", "false_alarms_per_hour") * ("false_alarms_per_hour" in scores)
    names = [name for name in scores if name in usual or name.startswith("adversarial_")]
    listed = ", ".join(f"{n} {figures.level(scores[n].value, n in summary.shares)}" for n in names)
    results = [wrap(f"On {last}", listed)]
    results += [wrap("New ids", one.message) for one in summary.findings if _is_of_ids(one)]
    if analysis:
        results += [wrap("Threshold", analysis.thresholds)] * bool(analysis.thresholds)
        results += [
            wrap("Required", f"{one.requirement}: {'met' if one.met else 'missed'}")
            for one in analysis.verdicts
        ]
    table = analysis and analysis.errors
    errors = _error_lines(f"Errors on {table.split}", table.slices, share) if table else []
    return blocks(
        about,
        _search_lines(tuning),
        ladder,
        results,
        errors,
        _brief_findings(summary),
        _step_lines(summary),
        _ending(summary, tuning),
    )


def _is_of_ids(finding: Finding) -> bool:
    """Whether it is the score on a column's new ids, and not the ladder's gap down to dev."""
    return finding.kind == "new-groups" and finding.subject != "dev"


def _brief_findings(summary: Summary) -> list[str]:
    """Where a report has them, the notes are only named, unless they say what reading did."""
    if not summary.run:
        return finding_lines(summary.findings)
    findings = [one for one in summary.findings if not _is_of_ids(one)]
    folded = [f for f in findings if f.severity == "note" and f.kind not in _OF_READING]
    kinds = ", ".join(dict.fromkeys(one.kind for one in folded))
    lines = finding_lines([one for one in findings if one not in folded])
    return lines + [wrap("note", f"The report has more, on: {kinds}.")] * bool(folded)


def _ending(summary: Summary, tuning: Tuning | None) -> list[str]:
    run = shell_quote(summary.run)
    lines = [wrap("Next", summary.advice)]
    leaks = any((one.kind, one.severity) == ("leakage", "problem") for one in summary.findings)
    own = summary.model and summary.data != IN_MEMORY and not (summary.improvement or leaks)
    if summary.interrupted or (tuning and tuning.interrupted):
        verb = "tune" if tuning else "train"
        lines = [wrap("Next", f"It was stopped. Go on: rung {verb} --resume --out {run}")]
    elif summary.improvement and summary.improvement.interrupted:
        command = f"rung improve {shell_quote(summary.improvement.parent)} --resume --out {run}"
        lines = [wrap("Next", f"It was stopped. Go on: {command}")]
    elif own and any(map(treatable, summary.findings)):
        lines.append(f"  Or try    rung improve {run}")
    return lines + [f"  Report    {Path(summary.run, 'report.html')}"] * bool(summary.run)


def evaluation_text(evaluation: Evaluation) -> str:
    title = (
        f"  Scores on {figures.format_count(evaluation.examples, 'example')}, with 95% intervals"
    )
    scores = _score_lines(evaluation.scores, evaluation.shares)
    errors = _error_lines("Errors", evaluation.slices, evaluation.metric in evaluation.shares)
    moved = [f"{name}: {one:.3g}" for name, one in evaluation.thresholds.items() if one != 0.5]
    decided = [wrap("Threshold", ", ".join(moved))] if moved else []
    for name, met in evaluation.required.items():
        decided.append(wrap("Required", f"{name}: {'met' if met else 'missed'}"))
    return blocks([title], scores, decided, errors, finding_lines(evaluation.findings))


def check_text(check: Check) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in check.examples.items())
    about = [wrap("Task", check.task), *role_lines(check.targets, check.inputs)]
    method, stop, reason = check.split.partition(". ")
    about += [wrap("Split", f"{method}: {counts}{stop}{reason}")]
    return blocks(about, finding_lines(check.findings) or ["  Nothing was found."])
