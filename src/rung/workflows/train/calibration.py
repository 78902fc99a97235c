"""Calibration, decision thresholds and conformal scores, fitted on dev once training is over.

They are the last part of a model. The diagnosis reads them, and changes nothing that predicts.
"""

from dataclasses import replace

from rung.diagnosis.decisions import FittedDecision, fit_decision, fit_score_threshold
from rung.diagnosis.requirements import parse_requirements
from rung.workflows.train.measurement import Fitted


def fit_calibration(fitted: Fitted) -> FittedDecision:
    """Fit the model's calibration and thresholds to its predictions on dev."""
    settings, target = fitted.prepared.settings, fitted.prepared.task.target
    fit = _fit(fitted)
    decision = target.overridden(fit.decision, settings)
    if target.has_threshold and settings.threshold is not None:
        dev = fitted.measured(target)["dev"]
        fit = replace(fit, message=target.decided(decision).described(dev.truth, dev.predictions))
    return replace(fit, decision=decision)


def _fit(fitted: Fitted) -> FittedDecision:
    settings, answers = fitted.prepared.settings, fitted.prepared.task.target
    dev, requirements = fitted.measured(answers)["dev"], parse_requirements(settings.require)
    if decision := answers.calibrate(dev.truth, dev.predictions, dev.groups):
        return FittedDecision(decision, (), (), "", {})
    if answers.has_threshold:
        return fit_score_threshold(answers, dev, requirements)
    return fit_decision(
        answers.heads,
        dev,
        fitted.prepared.metric.name,
        requirements,
        metric_was_given=settings.metric is not None,
        class_weighted=settings.class_weight is not None,
        threshold=settings.threshold,
        seed=settings.seed,
    )
