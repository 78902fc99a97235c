"""All that a report is drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from rung.core.records import Summary
from rung.diagnosis.record import Analysis
from rung.diagnosis.training.health import Diagnosis, TrainingHealth
from rung.run import folder
from rung.search.tuning.record import Tuning


@dataclass(frozen=True, eq=False)
class Document:
    """The stored results that a report is drawn from.

    ``history`` is history.parquet. A table of predictions has none, and no versions.

    ``source`` is the absolute path of the data, which the page must not show.
    """

    summary: Summary
    analysis: Analysis
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    settings: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    tuning: Tuning | None = None
    source: str | None = None

    @classmethod
    def of(cls, stored: folder.Stored) -> Self:
        return cls(
            replace(stored.summary, run=str(stored.path)),
            stored.record(folder.DIAGNOSIS, Analysis),
            stored.table(folder.HISTORY),
            stored.manifest.settings,
            stored.manifest.versions,
            stored.record(folder.TUNING, Tuning)
            if (stored.path / folder.TUNING).exists()
            else None,
            stored.manifest.data,
        )

    @classmethod
    def of_model(cls, result: Diagnosis) -> Self:
        """The document of a user's own module, which has a ladder, findings and layer health."""
        grave = [f.advice for f in result.findings if f.severity != "note" and f.advice]
        summary = Summary(
            task="PyTorch module",
            run="",
            metric=result.metric or "loss",
            seconds=0.0,
            scores={},
            ladder=result.ladder,
            findings=result.findings,
            gaps=(),
            advice=next(iter(grave), ""),
            shares=("accuracy",),
            targets=(),
            confusion=(),
        )
        health = TrainingHealth(result.layers, (), None, result.chance_loss, result.one_batch_loss)
        return cls(summary, Analysis(health=health))
