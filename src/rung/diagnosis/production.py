"""The ladder's last rung: the errors that feedback shows, beside those that were measured."""

from collections.abc import Sequence

from rung.core.records import Gap, Rung
from rung.diagnosis.advice_context import AdviceContext
from rung.diagnosis.gap_advice import gap_finding, inconclusive_advice
from rung.diagnosis.gaps import PRODUCTION, GapAnalysis
from rung.diagnosis.ladder import Ladder, Measured, estimate_of, rung_of
from rung.metrics import Metric, difference


def with_production_rung(
    metric: Metric,
    rungs: Sequence[Rung],
    gaps: Sequence[Gap],
    production: Measured,
    shifted: tuple[str, ...],
    seed: int,
) -> Ladder:
    """A run's ladder with one more rung. The findings and advice are on the new gap alone.

    ``shifted`` names the inputs that differ most between training and production.
    """
    last = rung_of(metric, production, seed)
    if last is None or not rungs or rungs[-1].rung not in ("dev", "test"):
        advice = f"The feedback so far does not give a figure for {metric.name} to compare."
        return Ladder((*rungs, *filter(None, [last])), tuple(gaps), (), advice)
    size = difference(estimate_of(last), estimate_of(rungs[-1]))
    gap = Gap(PRODUCTION, rungs[-1].rung, last.rung, size.value, size.low, size.high)
    analysis = GapAnalysis(
        metric, {rung.rung: rung for rung in (*rungs, last)}, AdviceContext(shifted=shifted)
    )
    findings = (gap_finding(analysis, gap, gap),) if analysis.is_real(gap) else ()
    if findings:
        advice = findings[0].advice
    elif analysis.is_open(gap):
        advice = inconclusive_advice(analysis, gap)
    else:
        advice = f"Production is no worse than {gap.upper} by enough to matter."
    return Ladder((*rungs, last), (*gaps, gap), findings, advice)
