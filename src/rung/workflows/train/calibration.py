"""Calibration, decision thresholds and conformal scores, fitted on dev once training is over.

They are the last part of a model. The diagnosis reads them, and changes nothing that predicts.
"""

from rung.diagnosis.decisions import FittedDecision, fit_decision, fit_score_threshold
from rung.diagnosis.requirements import parse_requirements
from rung.workflows.train.measurement import Fitted


def fit_calibration(fitted: Fitted) -> FittedDecision:
    """Fit the model's calibration and thresholds to its predictions on dev."""
    settings, answers = fitted.prepared.settings, fitted.prepared.task.target
    dev, requirements = fitted.measured(answers)["dev"], parse_requirements(settings.require)
    if decision := answers.calibrate(dev.truth, dev.predictions):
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
        seed=settings.seed,
    )
