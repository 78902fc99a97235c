"""What a reader should know before acting on a verdict, and what to do about it."""

from collections.abc import Iterator, Sequence

import numpy as np

from rung.core.errors import listing
from rung.core.records import Finding
from rung.diagnosis.ladder import MIN_GROUPS
from rung.diagnosis.significance import ComparisonVerdict
from rung.metrics.sample import Sample
from rung.workflows.compare.compared_runs import ComparedRun
from rung.workflows.compare.paired_predictions import PairedPredictions
from rung.workflows.compare.record import RunScore

_CLEARLY_CHEAPER = 2.0


def caveats(
    runs: Sequence[ComparedRun], paired: PairedPredictions, sample: Sample, on_dev: bool
) -> Iterator[Finding]:
    """Findings that limit the verdict, such as too few examples or a leak."""
    for run in runs:
        yield from _run_caveats(run, on_dev)
    if len({run.stored.path.resolve() for run in runs}) < len(runs):
        yield Finding("input", "note", "runs", "The same run is named more than once.")
    if sample.group_count < MIN_GROUPS:
        unit = "example" if paired.groups is None else "group"
        unit += "s" if sample.group_count > 1 else ""
        message = f"With only {sample.group_count} {unit}, the intervals may be too narrow."
        yield Finding("small-dev", "warning", paired.name, message, "Give more, with --data.")
    if (weights := paired.weights) is not None:
        alike = [
            run.name
            for run, side in zip(runs, paired.sides, strict=True)
            if side.weights is not None and np.array_equal(side.weights, weights)
        ]
        if len(alike) < len(runs):
            message = f"The runs weigh examples differently. All get the weights of {alike[0]}."
            yield Finding("input", "note", "weight", message)
    if unloaded := [run.name for run in runs if not run.can_predict]:
        message = f"The latency of {listing(unloaded)} needs your own module, which no run stores."
        advice = "In Python, compare rung.load(RUN, model=your_module)."
        yield Finding("input", "note", "model", message, advice)
    if on_dev:
        tried = [run.choices for run in runs]
        message = "Each run made its choices on dev, which flatters it a little."
        if len(set(tried)) > 1:
            counts = ", ".join(f"{run.name} {n:,}" for run, n in zip(runs, tried, strict=True))
            message += f" That favours one that tried more recipes: {counts}."
        advice = "Confirm a narrow lead on fresh examples, with --data."
        yield Finding("dev-overfit", "note", "dev", message, advice)


def _run_caveats(run: ComparedRun, on_dev: bool) -> Iterator[Finding]:
    summary, name = run.stored.summary, run.name
    if summary.refitted and on_dev:
        message = f"{name} was refitted on train and dev, so its figures here are its parent's."
        yield Finding("input", "warning", name, message, "To judge the refit itself, give --data.")
    if summary.final and on_dev:
        message = f"{name} was fitted again on all rows, so its figures here are from before that."
        yield Finding("input", "note", name, message, "To judge the final fit, give --data.")
    if on_dev and run.settings.leave_out and "folds" in summary.split:
        message = (
            f"{name} leaves out examples and is cross-validated. If they came from out-of-fold "
            "predictions, as those of label-errors.csv do, its dev figures are too good."
        )
        yield Finding("dev-overfit", "warning", name, message, "Compare with --data.")
    if summary.interrupted:
        yield Finding("input", "warning", name, f"{name} was stopped before it had finished.")
    if not summary.met:
        message = f"{name} missed a requirement that it was trained with."
        yield Finding("constraint", "warning", name, message, "Its report says which.")
    if leaks := [f for f in summary.findings if (f.kind, f.severity) == ("leakage", "problem")]:
        message = f"{name} may owe its score to a leak, in {listing(f.subject for f in leaks)}."
        yield Finding("leakage", "warning", name, message, "Its report has the evidence.")


def advice(verdict: ComparisonVerdict, scores: Sequence[RunScore]) -> str:
    """Recommend the smaller or faster run, among those that the examples cannot tell apart."""
    tied = [run for run in scores if run.name not in verdict.behind]
    if verdict.best or len(tied) < 2:
        return ""
    leads = []
    for word, costs in (
        ("smaller", [run.size_mb for run in tied]),
        ("faster", [run.latency_ms or 0.0 for run in tied]),
    ):
        least, following = sorted(costs)[:2]
        if least > 0 and following >= _CLEARLY_CHEAPER * least:
            leads.append((tied[costs.index(least)].name, f"{following / least:,.1f} times {word}"))
    if len(leads) == 2 and leads[0][0] == leads[1][0]:
        leads = [(leads[0][0], f"{leads[0][1]} and {leads[1][1]}")]
    text = ", and ".join(f"{name} is {lead}" for name, lead in leads)
    return f"To choose now, go by size and speed: {text}." if leads else ""
