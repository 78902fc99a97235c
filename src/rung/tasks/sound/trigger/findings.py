"""The size of a trigger's held-out sets, in the user's clips and not in made-up scenes."""

from dataclasses import replace

import numpy as np

from rung.core.records import Finding
from rung.data.splits import Split
from rung.task import Examples
from rung.tasks.sound.trigger.scenes import Scene


def restate_in_clips(
    finding: Finding, examples: Examples, split: Split, word: str, grouped: bool
) -> Finding:
    """A finding of a small dev set, restated in source clips.

    Real recordings are counted rightly as they are, and so are the user's own groups.
    """
    if finding.kind != "small-dev" or (grouped and finding.subject == "groups"):
        return finding
    parts = {"train-dev": split.train_dev, "dev": split.dev, "test": split.test}
    counts = {name: _clips(examples, rows) for name, rows in parts.items()}
    if not (counts["dev"] if finding.subject == "dev" else any(counts.values())):
        return finding
    sizes = ", ".join(f"{count:,} in {name}" for name, count in counts.items() if count)
    message = (
        f"The scores rest on few clips of {word!r} ({sizes}), each laid into several scenes. So "
        "the intervals are rough, and the threshold is chosen on little."
    )
    advice = "Add clips of it and of other words: four times as many would halve the intervals."
    return replace(finding, subject="dev", message=message, advice=advice)


def _clips(examples: Examples, rows: np.ndarray) -> int:
    """Scenes that hold one clip share its array."""
    sounds = (examples.inputs.samples.sounds[row] for row in rows)
    words = (word for sound in sounds if isinstance(sound, Scene) for word in sound.words)
    return len({id(word.clip) for word in words if word.is_trigger})
