"""What preprocessing removed from the data, named as a likely cause when the model is poor.

A reader reports each loss as a note, by ``records.information_loss``. Whether the lost part held
the signal cannot be seen from what is left, so the model's own quality decides how grave it is.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from rung.core.records import INFORMATION_LOSS, Finding, Severity
from rung.diagnosis.baseline_models import CONSTANTS
from rung.diagnosis.baselines import Baselines
from rung.diagnosis.ladder import Ladder
from rung.metrics import Metric

POOR = 0.5  # the share of a constant's error, beyond the human level, that a poor model keeps


def grade_losses(
    findings: Sequence[Finding], metric: Metric, ladder: Ladder, baselines: Baselines | None
) -> list[Finding]:
    """Raise the severity of each finding of information loss as far as the model is poor."""
    grave = {(f.kind, f.subject in CONSTANTS) for f in findings if f.severity == "problem"}
    severity: Severity
    if _is_good_on_train_dev(ladder):
        return list(findings)
    if ("baseline-wins", True) in grave:
        severity = "problem"
    elif ("bias", False) in grave or _is_poor(metric, ladder, baselines):
        severity = "warning"
    else:
        return list(findings)
    cause = "The model is poor, and what was lost may hold the signal."
    return [
        replace(finding, severity=severity, message=f"{finding.message} {cause}")
        if finding.kind == INFORMATION_LOSS
        else finding
        for finding in findings
    ]


def _is_good_on_train_dev(ladder: Ladder) -> bool:
    """Then the signal has come through, and dev is poor because it differs from training."""
    errors = {rung.rung: rung.error for rung in ladder.rungs}
    return errors.get("train-dev", math.inf) <= POOR * errors.get("dev", 0.0)


def _is_poor(metric: Metric, ladder: Ladder, baselines: Baselines | None) -> bool:
    """Where no constant was scored, one is taken to get nothing right."""
    errors = {rung.rung: rung.error for rung in ladder.rungs}
    human = errors.get("human", 0.0)
    if baselines and baselines.model:
        for baseline in baselines.baselines:
            if baseline.name in CONSTANTS:
                floor = human if baselines.metric == metric.name else 0.0
                return baselines.model.value - floor > POOR * (baseline.error.value - floor)
    return metric.share and errors.get("dev", 0.0) - human > POOR * (1 - human)
