"""Monitoring in production: drift of the inputs and outputs, and the ladder's last rung."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.core.records import Estimate, Finding, Gap, Rung
from rung.diagnosis import production
from rung.diagnosis.data import ColumnShift, Shift, drift, profile
from rung.diagnosis.data.profiles import compare
from rung.diagnosis.ladder import MIN_GROUPS, Measured
from rung.diagnosis.ranking import rank_findings
from rung.diagnosis.record import Analysis
from rung.run.folder import DIAGNOSIS, PREDICTIONS
from rung.serving.labels import as_array, scorable
from rung.serving.log import Reader
from rung.serving.model import Model
from rung.workflows.predict.inference import readable_rows
from rung.workflows.train.measurement import score

WINDOW = 1_000
_MAX_BYTES, _MAX_LABELS, _MAX_OUTPUTS = 64 << 20, 50_000, 20


@dataclass(frozen=True)
class Drift:
    """The last ``examples`` inputs against training's, and their outputs against dev's."""

    run: str
    examples: int
    inputs: tuple[ColumnShift, ...]
    outputs: tuple[ColumnShift, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class ProductionReport:
    """A run's ladder, down to ``production`` once there are labels, and the scores there."""

    run: str
    metric: str
    predictions: int
    labeled: int
    scores: dict[str, Estimate]
    ladder: tuple[Rung, ...]
    gaps: tuple[Gap, ...]
    findings: tuple[Finding, ...]
    advice: str
    drift: Drift


class Recent:
    """The last inputs and their values, for a server without a log."""

    def __init__(self) -> None:
        self.entries: deque[tuple[Any, Any, int]] = deque()
        self.size = 0

    def add(self, inputs: Sequence[Any], values: Sequence[Any], size: int) -> None:
        """``size`` is the bytes of the request."""
        for item, value in zip(inputs, values, strict=True):
            if value is not None:
                self.entries.append((item, value, size // len(inputs)))
                self.size += size // len(inputs)
        while len(self.entries) > WINDOW or self.size > _MAX_BYTES:
            self.size -= self.entries.popleft()[2]

    def newest_first(self) -> list[tuple[Any, Any]]:
        return [(item, value) for item, value, _ in reversed(self.entries)]


def _within_byte_limit(entries: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    size = 0
    for item, value in entries:
        yield item, value
        if (size := size + (len(item) if isinstance(item, bytes | str) else 0)) > _MAX_BYTES:
            return


def drift_of(model: Model, newest: Iterable[tuple[Any, Any]], last: int = WINDOW) -> Drift:
    """The drift of the ``last`` logged inputs and outputs, which come from the newest."""
    return _measure_drift(model, newest, last)[0]


def _measure_drift(
    model: Model, newest: Iterable[tuple[Any, Any]], last: int
) -> tuple[Drift, tuple[str, ...]]:
    run = str(model.path)
    if not (entries := list(islice(_within_byte_limit(newest), last))):
        return Drift(run, 0, (), (), ()), ()
    inputs, values = zip(*entries, strict=True)
    shift, outputs = _of_inputs(model, inputs), _of_outputs(model, as_array(model, values))
    findings = rank_findings([*shift.findings, *_output_findings(model, outputs)])
    return Drift(run, len(entries), shift.columns, outputs, findings), shift.most_shifted


def _of_inputs(model: Model, inputs: Sequence[Any]) -> Shift:
    try:
        examples = model.examples(inputs)
    except RungError:  # Cells that were each read alone may contradict each other.
        examples = model.examples([item for item in inputs if model.ask([item]).plain])
    checks = model.predictor.stored.record(DIAGNOSIS, Analysis).data
    assert checks is not None
    properties = model.predictor.task.input.metadata(examples, readable_rows(examples))
    properties = properties.reset_index(drop=True)
    return drift(checks.profile, properties, time_columns=model.predictor.time_columns)


def _of_outputs(model: Model, values: np.ndarray) -> tuple[ColumnShift, ...]:
    """Dev stands for training here, since a model is surer of the examples that it has seen."""
    now = model.answers.frame(values)
    before = model.predictor.stored.table(PREDICTIONS).query("split == 'dev'")
    # Without labels, a whole number is the length of an input, which dev's passages do not share.
    numeric = "fiub" if model.labelling else "f"
    kinds: dict[str, Any] = {name: float for name in now if now[name].dtype.kind in numeric}
    for head in model.answers.heads:
        name = next((key for key in (f"{head.name}.prediction", "prediction") if key in now), None)
        kinds |= {name: str} if name and head.classes else {}
    before, now = (frame[list(kinds)].astype(kinds) for frame in (before, now))
    return compare(profile(before), now)[:_MAX_OUTPUTS] if kinds else ()


def _output_findings(model: Model, outputs: Sequence[ColumnShift]) -> list[Finding]:
    if not (outputs and (first := outputs[0]).shifted):
        return []
    message = (
        f"The model's outputs differ from those on dev, most in {first.name!r}: {first.change}."
    )
    advice = "Score it on such inputs with rung evaluate."
    if model.labelling:
        advice = "Only labels tell whether it is still right: send some to /feedback."
    return [Finding("shift", "warning", first.name, message, advice)]


def production_report(model: Model, log: Reader) -> ProductionReport:
    """A run's drift and, once there is feedback, its ladder down to production."""
    stored, seed = model.predictor.stored, model.predictor.settings.seed
    summary, labelling = stored.summary, model.labelling
    moved, shifted = _measure_drift(model, log.recent(model.mark), WINDOW)
    callers, truth, values = scorable(model, log.of_run(model.mark, _MAX_LABELS))
    rungs, gaps, findings, scores = summary.ladder, summary.gaps, moved.findings, {}
    advice = "Send true labels to /feedback to measure the rung production." if labelling else ""
    if callers and labelling:
        groups = pd.factorize(np.array(callers, object) if labelling.independent else truth)[0]
        few = labelling.independent and groups.max() + 1 < MIN_GROUPS
        on = Measured("production", truth, values, groups=None if few else groups)
        metric = model.answers.metric(summary.metric, truth)
        ladder = production.with_production_rung(metric, rungs, gaps, on, shifted, seed)
        rungs, gaps, advice = ladder.rungs, ladder.gaps, ladder.advice
        findings = rank_findings([*ladder.findings, *findings])
        scores = score(model.answers, summary.metric, on, seed)
    return ProductionReport(
        run=str(stored.path),
        metric=summary.metric,
        predictions=log.count(model.mark),
        labeled=len(callers),
        scores=scores,
        ladder=rungs,
        gaps=gaps,
        findings=findings,
        advice=advice,
        drift=moved,
    )
