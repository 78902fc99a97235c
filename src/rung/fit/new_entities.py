"""The score on entities that training lacked, where ids stay on both sides of the split."""

from rung.fit.measuring import Fitted
from rung.metrics import Metric
from rung.records import Finding
from rung.task import Answers


def new_entity_findings(fitted: Fitted, answers: Answers, metric: Metric) -> list[Finding]:
    return []
