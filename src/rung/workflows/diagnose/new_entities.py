"""The score on entities that training lacked, where ids stay on both sides of the split."""

import numpy as np

from rung.core.records import Finding
from rung.data.splits import Split
from rung.diagnosis.gaps import KINDS, NEW_GROUPS
from rung.diagnosis.ladder import rung_of
from rung.metrics import Metric
from rung.metrics.wording import ends, level
from rung.task import Target
from rung.workflows.train.measurement import Fitted, measured_on

_MIN_EXAMPLES = 10


def new_entity_findings(fitted: Fitted, answers: Target, metric: Metric) -> list[Finding]:
    """A note for each column of the setting ``entities`` that has new ids among dev's rows."""
    prepared, dev = fitted.prepared, fitted.rows["dev"]
    examples, withheld = prepared.examples, prepared.dependence.withheld
    findings = []
    for name, codes in prepared.dependence.entities.items():
        new = _unseen(codes, prepared.split)
        rows, raw = dev[new], fitted.raw["dev"][new]
        if len(withheld):
            rows, raw = withheld, fitted.predict(examples, withheld)
        if min(len(rows), int(np.sum(~new))) < _MIN_EXAMPLES:
            continue
        sides = ((rows, raw), (dev[~new], fitted.raw["dev"][~new]))
        measured = (measured_on("dev", examples, r, answers.calibrated(v)) for r, v in sides)
        unseen, known = (rung_of(metric, on, prepared.settings.seed) for on in measured)
        if unseen and known:
            message = (
                f"On {len(rows):,} examples with a {name!r} that training lacked, the error is "
                f"{level(metric, unseen.error)} {ends(metric, unseen.low, unseen.high)}, against "
                f"{level(metric, known.error)} on dev's known ones."
            )
            findings.append(Finding(KINDS[NEW_GROUPS], "note", name, message))
    return findings


def _unseen(codes: np.ndarray, split: Split) -> np.ndarray:
    """For each dev example, whether the networks that predicted it never trained on its id."""
    unseen = np.zeros(len(codes), bool)
    for held_out in split.folds or (split.dev,):
        unseen[held_out] = ~np.isin(codes[held_out], codes[np.setdiff1d(split.train, held_out)])
    return unseen[split.dev]
