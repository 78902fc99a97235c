"""Face recognition with a run of ``faces``: enrolment, verification and identification."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.api.runs import Run
from rung.api.verbs import as_run
from rung.core import progress
from rung.core.errors import RungError, listing, unknown
from rung.data import writers
from rung.data.outputs import Output
from rung.data.trees import is_image_name, portable_name
from rung.run import folder
from rung.settings.parsing import validate_settings
from rung.workflows.face_gallery import GALLERY, EmbeddedPhotos, Gallery, Recogniser
from rung.workflows.predict.inference import Predictor

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Verdict:
    """The result of verifying a photo. It is true in an ``if`` where ``same`` is.

    ``similarity`` is the cosine of the two embeddings.
    """

    same: bool
    similarity: float
    threshold: float

    def __bool__(self) -> bool:
        return self.same


class Faces:
    """A gallery of enrolled people, and the model that matches photos against it."""

    def __init__(self, recogniser: Recogniser, path: Path, false_accepts: float | None) -> None:
        self._recogniser, self.path, self._false_accepts = recogniser, path, false_accepts

    @property
    def _gallery(self) -> Gallery:
        return Gallery.read(self.path, self._recogniser.model)

    @property
    def people(self) -> dict[str, int]:
        """Each enrolled name, with its number of photos."""
        return {name: len(vectors) for name, vectors in self._gallery.people.items()}

    def enroll(self, photos: Any, name: str | None = None) -> dict[str, int]:
        """Add photos of ``name``, and give ``people``. Nothing is added unless all can be read.

        Without a name, each photo is of the person that its table or its folder names. If they
        all lie in the one folder that is given, each is named after its own file.
        """
        gallery, seen = self._gallery, self._recogniser.see(photos)
        vectors = seen.whole()
        names = _names_of(seen, photos) if name is None else [name.strip()] * len(vectors)
        if {"", UNKNOWN} & {person.casefold() for person in names}:
            raise RungError(f"A person's name can be neither empty nor {UNKNOWN!r}.")
        if name is not None and len(vectors) > 1:
            self._check_alike(name, seen)
        self._recogniser.enrolled(gallery, names, vectors).write(self.path)
        return self.people

    def _check_alike(self, name: str, seen: EmbeddedPhotos) -> None:
        nearest = np.sort(seen.vectors @ seen.vectors.T, axis=1)[:, (len(seen.ids) - 1) // 2]
        if len(odd := seen.ids[nearest <= self._recogniser.threshold(self._false_accepts)[0]]):
            progress.warn(
                f"{len(odd):,} of {name}'s photos are unlike half of the others: "
                f"{listing(odd, most=3)}. If they show someone else, forget {name} and enrol again."
            )

    def forget(self, name: str) -> dict[str, int]:
        """Remove a person's embeddings, and give ``people``."""
        gallery = self._gallery_with(name)
        kept = {other: vectors for other, vectors in gallery.people.items() if other != name}
        replace(gallery, people=kept).write(self.path)
        return self.people

    def verify(self, person: Any, photo: Any) -> Verdict:
        """Whether ``photo`` shows ``person``: an enrolled name, or another photo."""
        is_photo = not isinstance(person, str) or (
            is_image_name(person) and person not in self.people
        )
        known = self._embed_one(person) if is_photo else self._gallery_with(person).centre(person)
        similarity, threshold = float(known @ self._embed_one(photo)), self._threshold(1)
        return Verdict(similarity > threshold, round(similarity, 5), round(threshold, 5))

    def identify(
        self, photos: Any, *, out: str | Path | None = None, overwrite: bool = False
    ) -> pd.DataFrame:
        """A row for each face, whose ``prediction`` is an enrolled name or "unknown"."""
        if output := Output.optional(out, "a file of identified faces", overwrite):
            writers.check_destination(output.path, photos)
            output.check()
        gallery = self._gallery_with(None)
        names, seen = np.array(list(gallery.people), object), self._recogniser.see(photos, True)
        similarities = seen.vectors @ np.array([gallery.centre(name) for name in names]).T
        nearest, best = names[similarities.argmax(axis=1)], similarities.max(axis=1)
        threshold = self._threshold(len(names))
        table = pd.DataFrame(
            {
                "prediction": np.where(best > threshold, nearest, UNKNOWN),
                "nearest": nearest,
                "similarity": best.round(5),
                "threshold": round(threshold, 5),
            }
        )
        if seen.boxes:
            table["box"] = pd.Series(seen.boxes, dtype=object)
        if seen.errors:
            table = table.drop(index=list(seen.errors)).reindex(table.index)
            table["error"] = pd.Series(seen.errors)
        table.insert(0, "id", seen.ids)
        if output:
            with output.replacing() as path:
                writers.write_table(table, path)
        return table

    def _gallery_with(self, name: str | None) -> Gallery:
        if not (gallery := self._gallery).people:
            raise RungError(f"Nobody is enrolled in {self.path}. Begin with rung faces enroll.")
        if name is not None and name not in gallery.people:
            raise unknown("enrolled person", name, gallery.people)
        return gallery

    def _embed_one(self, photo: Any) -> np.ndarray:
        single = isinstance(photo, np.ndarray)
        if len(vectors := self._recogniser.see([photo] if single else photo).whole()) != 1:
            raise RungError(f"Give one photo to verify, not {len(vectors):,}. identify takes many.")
        return vectors[0]

    def _threshold(self, people: int) -> float:
        threshold, doubt = self._recogniser.threshold(self._false_accepts, people)
        if doubt:
            progress.warn(doubt)
        return threshold

    def __repr__(self) -> str:
        return f"<{len(self.people):,} people in {self.path}>"


def _names_of(seen: EmbeddedPhotos, source: Any) -> list[str]:
    if seen.names:
        return list(seen.names)
    paths = [Path(portable_name(str(photo))) for photo in seen.ids]
    if not all(is_image_name(path.name) for path in paths):
        raise RungError("Images that are no files need a name to be enrolled under.")
    folders = {path.parent for path in paths}
    if isinstance(source, str | os.PathLike) and (given := Path(source).expanduser()).is_dir():
        folders = {home.resolve() for home in (*folders, given)}
    apart = len(folders) > 1
    names = [Path(os.path.abspath(p)).parent.name if apart else p.stem for p in paths]  # noqa: PTH100
    if not apart and all(map(str.isdecimal, names)):
        raise RungError(f"Whose photo is {paths[0]}? Give the person with --name.")
    return names


def faces(
    run: Run | str | Path,
    *,
    gallery: str | Path | None = None,
    detector: Run | str | Path | None = None,
    false_accepts: float | None = None,
    device: str | None = None,
) -> Faces:
    """Open a gallery of people, to enrol, verify and identify faces.

    Args:
        run: A run of the task ``faces``, or its folder.
        gallery: The gallery's file. By default, it lies in the run's own folder.
        detector: A run of ``detect`` that finds the faces first.
        false_accepts: The share of strangers that may be accepted. By default, the run's.
        device: ``cpu``, ``cuda`` or ``mps``.

    Example, with a run of ``faces``:
        >>> known = rung.faces("runs/faces")
        >>> people = known.enroll("ana.jpg", "Ana")
        >>> is_ana = known.verify("Ana", "door.jpg").same
    """
    validate_settings({"false_accepts": false_accepts})
    path = as_run(run).path
    changes = {"detector": detector, "device": device}
    predictor = Predictor.of(
        folder.read(path), None, {k: v for k, v in changes.items() if v is not None}
    )
    gallery_path = path / GALLERY if gallery is None else Path(gallery).expanduser()
    return Faces(Recogniser(predictor), gallery_path, false_accepts)
