"""All that is fitted on dev after training, in order: calibration, thresholds, conformal scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rung.diagnosis.calibration import Calibration, calibrate
from rung.diagnosis.conformal import fit_conformal
from rung.diagnosis.ladder import Measured
from rung.diagnosis.requirements import Requirement
from rung.diagnosis.thresholds import tune_thresholds
from rung.metrics import Decision, calibrated
from rung.records import Finding, Head


@dataclass(frozen=True)
class Decided:
    """``message`` says how thresholds moved, or is empty. ``nearest`` is for ``judge``."""

    decision: Decision
    calibration: tuple[Calibration, ...]
    findings: tuple[Finding, ...]
    message: str
    nearest: dict[str, float]


def decide(
    heads: Sequence[Head],
    dev: Measured,
    metric: str,
    requirements: Sequence[Requirement] = (),
    *,
    metric_was_given: bool = False,
    class_weighted: bool = False,
    seed: int = 0,
) -> Decided:
    """The decision to ship, from the model's raw predictions on ``dev``."""
    if not heads:
        return Decided(Decision(), (), (), "", {})
    scaled = calibrate(heads, dev, class_weighted=class_weighted)
    dev = replace(dev, predictions=calibrated(scaled.decision, heads, dev.predictions))
    tuned = tune_thresholds(
        scaled.decision,
        heads,
        dev,
        metric,
        requirements,
        metric_was_given=metric_was_given,
        seed=seed,
    )
    decision = fit_conformal(tuned.decision, heads, dev, seed)
    return Decided(decision, scaled.heads, scaled.findings, tuned.message, tuned.nearest)
