"""Whether a run has already met the examples on which it is to be scored."""

from typing import Any

import numpy as np

from rung.fit import marks
from rung.fit.pipeline import place
from rung.records import Finding
from rung.run import folder

_LEAST_SEEN = 0.05  # A few rows may be alike by chance.
_WAY_ON = "Give examples that it has not seen."


def familiar(stored: folder.Stored, name: str, data: Any, stamps: np.ndarray) -> list[Finding]:
    """A warning if the run was trained on these examples, or a note if they were its dev set."""
    own_file = place(data) is not None and place(data) == stored.manifest.data
    trained = chosen = 0.0
    if tensors := stored.arrays(folder.MEASURED).get(marks.PART):
        own = marks.Marks.restored(tensors)
        if own.digests is not None:  # Otherwise, rows repeat by the data's nature.
            trained = _share(stamps, own.train_stamps, int(own.trained[0]))
            chosen = _share(stamps, own.dev_stamps, len(own.places))
    if own_file or trained >= _LEAST_SEEN:
        part = f"about {trained:.0%} of these examples" if trained >= _LEAST_SEEN else "this data"
        message = f"{name} was trained on {part}, so the scores reward learning by heart."
        return [Finding("leakage", "warning", name, message, _WAY_ON)]
    if chosen >= _LEAST_SEEN:
        message = (
            f"About {chosen:.0%} of these examples were in the dev set of {name}, on which it "
            "made its choices. That flatters it a little."
        )
        return [Finding("dev-overfit", "note", name, message, _WAY_ON)]
    return []


def _share(stamps: np.ndarray, some: np.ndarray, whole: int) -> float:
    """The share of ``stamps`` among ``whole`` examples, of which ``some`` are a random sample."""
    return min(float(np.isin(stamps, some).mean()) * whole / len(some), 1.0)
