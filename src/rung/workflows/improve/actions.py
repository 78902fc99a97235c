"""What only a person can do about a run, and what it would gain."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rung.core.errors import RungError, listing
from rung.core.records import ManualAction, Summary
from rung.diagnosis.gaps import MISMATCH
from rung.metrics.wording import level, span
from rung.nets.default_model import FROM_SCRATCH
from rung.task import Sources
from rung.training.jobs import TrainContext
from rung.workflows.diagnose.probes import flags
from rung.workflows.improve.attempts import Attempt

_AS_FOUND = (
    "duplicates",
    "id-column",
    "small-dev",
    "weak-slice",
    "wrong-gradient",
    "frozen-parameters",
    "constraint",
)


def leak(
    attempt: Attempt, sources: Sources, settings: dict[str, Any], train_context: TrainContext
) -> ManualAction | None:
    """The action that a leak calls for, if there is one.

    One more training, without the leaking columns, shows what the model is really worth.
    """
    leaks = [
        f for f in attempt.diagnosed.findings if (f.kind, f.severity) == ("leakage", "problem")
    ]
    if not leaks or attempt.diagnosed.analysis.data is None:
        return None
    message = f"{leaks[0].message} {leaks[0].advice} Until then no comparison can be trusted."
    columns = [name for leaked in attempt.diagnosed.analysis.data.leaks for name in leaked.columns]
    try:
        without = settings | {"drop": [*settings.get("drop", ()), *columns]}
        clean = Attempt.train(sources, without, attempt.folds, train_context)
    except RungError:
        return ManualAction("leakage", message)
    errors = [
        r.error
        for model in (clean, attempt)
        for r in model.diagnosed.ladder.rungs
        if r.rung == "dev"
    ]
    if len(errors) == 2 and not train_context.stop.is_set():
        honest, flattered = (level(attempt.metric, error) for error in errors)
        message += f" Without {listing(columns)}, the dev error is {honest} and not {flattered}."
    return ManualAction("leakage", message)


def manual_actions(attempt: Attempt) -> Iterator[ManualAction]:
    """What is left for a person to do, such as adding data or correcting labels."""
    analysis, seen = attempt.diagnosed.analysis, set[str]()
    for finding in attempt.diagnosed.findings:
        kind, grave = finding.kind, finding.severity != "note"
        if kind in seen:
            continue
        seen.add(kind)
        if kind == "variance" and analysis.curve and analysis.curve.gain.low > 0:
            yield ManualAction(kind, f"Add training examples: {analysis.curve.message}.")
        elif kind == "label-errors" and grave:
            shares = [noise.error_share for noise in analysis.noise if noise.split == "dev"]
            gain = f" They make up to {max(shares):.0%} of the dev error." if shares else ""
            advice = "Check the labels in label-errors.csv, and correct dev and test together."
            yield ManualAction(kind, advice + gain)
        elif kind == "mismatch" and grave:
            gaps = (gap.value for gap in attempt.diagnosed.ladder.gaps if gap.name == MISMATCH)
            gain = "".join(f" That could gain up to {span(attempt.metric, gap)}." for gap in gaps)
            yield ManualAction(kind, f"Collect training examples like dev's.{gain}")
        elif kind == FROM_SCRATCH:
            yield ManualAction(kind, f"{finding.message} {finding.advice}.")
        elif kind in _AS_FOUND and grave and finding.advice:
            yield ManualAction(kind, finding.advice)


def without_rejected(
    summary: Summary, rejected: Sequence[dict[str, Any]], left: Sequence[ManualAction]
) -> Summary:
    """Remove from ``summary`` any advice of a change that was tried and taken back."""
    tried = [[flags({key: value}) for key, value in change.items()] for change in rejected]

    def advised(advice: str, kind: str | None = None) -> str:
        if not any(all(flag in advice for flag in change) for change in tried):
            return advice
        messages = (action.message for action in left if kind in (None, action.kind))
        step = next(messages, "Search more widely with rung tune, or add training examples.")
        return f"The usual remedy was tried, and did not help on dev. {step}"

    findings = tuple(replace(f, advice=advised(f.advice, f.kind)) for f in summary.findings)
    return replace(summary, findings=findings, advice=advised(summary.advice))
