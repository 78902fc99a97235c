"""One comparison, from stored runs to its record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import comb, isfinite
from typing import Any

import numpy as np
import pandas as pd

from rung.diagnosis.disagreements import Columns, columns_of, wins, won_slices
from rung.diagnosis.example_errors import ExampleErrors
from rung.diagnosis.ladder import Measured
from rung.diagnosis.significance import score_difference, significance_tests
from rung.errors import RungError, listing
from rung.fit.comparison.caveats import advice, caveats
from rung.fit.comparison.compared_runs import ComparedRun, check_scales, differing_settings
from rung.fit.comparison.label_alignment import AlignedLabels, align_labels, chosen_metric
from rung.fit.comparison.on_data import pair_on_data
from rung.fit.comparison.on_dev import pair_on_dev
from rung.fit.comparison.paired_predictions import PairedPredictions
from rung.fit.comparison.record import Compared, Disagreement, RunScore, Wins
from rung.fit.report_examples import gallery
from rung.metrics import Metric
from rung.metrics.intervals import interval_of
from rung.metrics.sample import Sample
from rung.records import Estimate, Preview
from rung.settings import Reading
from rung.settings.parsing import validate_settings

_SEED = 0
_EXAMPLES_SHOWN, _MAX_TARGETS_SLICED = 8, 20


@dataclass(frozen=True, eq=False)
class Side:
    """One run's answers in the common terms. ``own`` has them as the run itself gives them."""

    terms: AlignedLabels
    own: Measured
    metric: str

    @property
    def name(self) -> str:
        return self.terms.run.name

    @cached_property
    def answers(self) -> tuple[np.ndarray, np.ndarray]:
        return self.terms.truth(self.own.truth), self.terms.predictions(self.own.predictions)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return self.terms.metrics(self.metric)

    @cached_property
    def evidence(self) -> dict[str, Any]:
        """For each metric, at this run's own thresholds."""
        collectors = {one.collect for one in self.metrics.values()}
        collected = {collect: collect(*self.answers) for collect in collectors}
        return {name: collected[one.collect] for name, one in self.metrics.items()}

    @cached_property
    def errors(self) -> ExampleErrors:
        return self.terms.errors(self.metric, *self.answers)

    def scores(self, sample: Sample) -> dict[str, Estimate]:
        return {
            name: interval_of(metric, self.evidence[name], value, sample)
            for name, metric in self.metrics.items()
            if isfinite(value := metric.value(self.evidence[name], sample.weights))
        }

    def is_twin(self, other: "Side") -> bool:
        alike = np.array_equal(self.answers[1], other.answers[1])
        return alike and self.terms.thresholds == other.terms.thresholds


def compare(
    runs: Sequence[ComparedRun],
    data: Any,
    metric: str | None,
    examples: bool,
    reading: dict[str, Any],
) -> Compared:
    """On ``data`` if it is given, and otherwise on dev. ``reading`` is as for ``evaluate``."""
    settings = validate_settings(reading)
    free = {"device", *(() if data is None else Reading.model_fields)}
    if other := reading.keys() - free:
        way = " It is for reading --data." if other <= Reading.model_fields.keys() else ""
        raise RungError(f"A comparison cannot take the setting {listing(sorted(other))}.{way}")
    terms, notes = align_labels(runs)
    check_scales(runs)
    if metric is not None:
        terms[0].metric(metric)  # A wrong name is refused before any data is read.
    meeting = (
        pair_on_dev(terms, settings.device) if data is None else pair_on_data(terms, data, reading)
    )
    metric, chosen = chosen_metric(terms, metric, terms[0].truth(meeting.sides[0].truth))
    sides = [Side(one, own, metric) for one, own in zip(terms, meeting.sides, strict=True)]
    sample = Sample.of(len(sides[0].own.truth), meeting.weights, meeting.groups, _SEED)
    standings = tuple(_standing(side, meeting, sample) for side in sides)
    if undefined := [one.name for one in standings if metric not in one.scores]:
        raise RungError(
            f"On these examples, {metric} is undefined for {listing(undefined)}. "
            "Choose another --metric, or other --data."
        )
    twins = [(a.name, b.name) for a, b in combinations(sides, 2) if a.is_twin(b)]
    evidence = {side.name: side.evidence[metric] for side in sides}
    pairs, verdict = significance_tests(sides[0].metrics[metric], evidence, sample, twins)
    if data is None and verdict.kind == "same" and any(run.stored.summary.final for run in runs):
        later = "That is before the final fit: to compare the shipped models, give --data."
        verdict = replace(verdict, message=f"{verdict.message} {later}")
    findings = [*notes, *chosen, *meeting.findings, *caveats(runs, meeting, sample, data is None)]
    return Compared(
        task=runs[0].task.name,
        on=meeting.name,
        examples=len(sample.weights),
        metric=metric,
        verdict=verdict,
        advice=advice(verdict, standings),
        runs=standings,
        settings=differing_settings(runs),
        pairs=pairs,
        differences={one.name: _differences(sides, one, sample) for one in sides[1:]},
        wins=_all_wins(sides, verdict.leader, meeting, sample, examples),
        mistakes=sides[0].errors.share,
        shares=tuple(name for name, one in sides[0].metrics.items() if one.share),
        findings=tuple(sorted(findings, key=lambda one: one.severity == "note")),
    )


def _standing(side: Side, meeting: PairedPredictions, sample: Sample) -> RunScore:
    run, summary = side.terms.run, side.terms.run.stored.summary
    return RunScore(
        name=run.name,
        run=str(run.stored.path),
        model=summary.model,
        scores=side.scores(sample),
        size_mb=run.size_mb,
        latency_ms=meeting.contents.latencies.get(run.name),
        seconds=run.seconds,
    )


def _differences(sides: Sequence[Side], side: Side, sample: Sample) -> dict[str, Estimate]:
    first, pairs = sides[0], comb(len(sides), 2)
    found = {
        name: score_difference(metric, first.evidence[name], side.evidence[name], sample, pairs)
        for name, metric in first.metrics.items()
    }
    none = Estimate(0.0, 0.0, 0.0) if side.is_twin(first) else None
    return {name: none or one for name, one in found.items() if isfinite(one.value)}


def _all_wins(
    sides: Sequence[Side], leader: str, meeting: PairedPredictions, sample: Sample, shown: bool
) -> tuple[Wins, ...]:
    lead = next(side for side in sides if side.name == leader)
    columns, pairs = _columns(lead, meeting.contents.properties), comb(len(sides), 2)
    found = []
    for other in sides:
        for own, rival in ((lead, other), (other, lead)) if other is not lead else ():
            positions = wins(own.errors, rival.errors)
            positions = positions[sample.weights[positions] > 0]
            slices = won_slices(own.errors, rival.errors, columns, sample, pairs)
            examples = _examples(own, rival, positions[: _EXAMPLES_SHOWN * shown], meeting)
            found.append(Wins(own.name, rival.name, len(positions), slices, examples))
    return tuple(found)


def _columns(side: Side, properties: pd.DataFrame) -> Columns:
    """The labels make slices too, and need no data."""
    truth, labels = side.answers[0], {}
    for index, head in enumerate(side.terms.heads[:_MAX_TARGETS_SLICED]):
        own, names = pd.Series(truth[:, index]), dict(enumerate(map(str, head.classes)))
        labels[head.name] = own.map(names) if names else own
    table = pd.DataFrame(labels, index=range(len(truth)))
    return columns_of(table.join(properties.drop(columns=list(labels), errors="ignore")), _SEED)


def _examples(
    own: Side, rival: Side, positions: np.ndarray, meeting: PairedPredictions
) -> tuple[Disagreement, ...]:
    if not len(positions):
        return ()
    blank = [Preview("text", "")] * len(positions)
    ours, theirs = (
        gallery(side.terms.run.answers, side.own, positions.tolist(), lambda *_: blank)
        for side in (own, rival)
    )
    show = meeting.contents.show
    contents: Sequence[Preview | None] = show(positions) if show else [None] * len(positions)
    return tuple(
        Disagreement(one.id, one.label, one.prediction, other.prediction, shown)
        for one, other, shown in zip(ours, theirs, contents, strict=True)
    )
