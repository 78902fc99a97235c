"""Who each photo shows, and whether those people can train and score a network."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.images import IMAGES
from rung.data.reading import level_key
from rung.data.scenes import Annotations, Scenes
from rung.inputs import file_dataset
from rung.settings import Settings
from rung.targets import labelled
from rung.tasks.vision.faces.cropping import crop_faces

_MIN_PERSONS = 10


def scenes_of(source: Any, settings: Settings, target: str | None) -> Scenes:
    """List the photos with the person of each, cropped if there is a ``--detector``.

    People are the folders, or a table's column: ``target``, in a later source.
    """
    if target is None:
        files, (target, *others) = file_dataset.list_training(IMAGES, source, settings)
        if others:
            raise RungError("Faces have one target: the column that names the person.")
    else:
        files = file_dataset.list_labelled(IMAGES, source, [target], settings)
    written = ("" if pd.isna(cell) else str(cell).strip() for cell in files.table.cells[target])
    spellings: dict[str, str] = {}
    names = [spellings.setdefault(level_key(name), name) for name in written]
    nameless = labelled.missing_label_notes(files.table, np.array(names, object) != "")
    files = replace(files, notes=(*files.notes, *nameless))
    annotations = tuple(Annotations(label=name) for name in names)
    return Scenes(
        crop_faces(files, settings)[0] if settings.detector else files, annotations, (target,)
    )


def check_people(names: np.ndarray, usable: np.ndarray, given: np.ndarray, source: str) -> None:
    """Refuse data with too few people to train on or to choose a threshold on."""
    counts = pd.Series(names[usable & (given == 0)]).value_counts()
    if (several := int((counts > 1).sum())) < _MIN_PERSONS:
        raise RungError(
            f"{source} has {several} people with two photos or more, and it takes {_MIN_PERSONS} "
            "to learn from some and be scored on others. Put each in a folder of their own. To "
            "tell a few known people apart, use --task image."
        )
    if len(set(names[usable & (given == 1)])) == 1:
        raise RungError("The dev set shows one person, and a threshold takes pairs of strangers.")


def identity_leakage(
    trained: Iterable[str], names: Iterable[str], part: str
) -> tuple[Finding, ...]:
    """A finding of leakage, if people in ``part`` are also in training.

    People are told apart by their names alone.
    """
    known = {*map(level_key, trained)}
    both = sorted(name for name in {*names} if level_key(name) in known)
    where = "these photos" if part == "new" else part
    message = (
        f"{len(both):,} people are in both training and {where}: {listing(both, most=3)}. So the "
        "score there is higher than it will be for people that the model has never seen."
    )
    advice = "Score it on other people. If these only share a name, rename them."
    return (Finding("leakage", "problem", part, message, advice),) if both else ()
