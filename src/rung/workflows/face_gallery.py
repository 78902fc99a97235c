"""Face recognition against a gallery of enrolled people, which holds embeddings and no photo."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from rung.core import files
from rung.core.errors import RungError
from rung.data.images import list_images
from rung.data.scenes import Scenes
from rung.data.table import Table
from rung.metrics import pairs
from rung.nets.vision.siamese import WIDTH
from rung.run import folder
from rung.tasks.faces import FaceEmbedder, crop_faces
from rung.workflows.predict.inference import Predictor

GALLERY, FORMAT = "gallery.json", 1


@dataclass(frozen=True)
class Gallery:
    """The embeddings of each enrolled person, as the gallery's file stores them.

    ``model`` is a hash of the weights: another model's embeddings mean nothing to this one.
    """

    format: int
    model: str
    people: dict[str, list[list[float]]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, model: str) -> Self:
        """Read and check a gallery that ``model`` made. A missing file gives an empty one."""
        if not path.exists():
            return cls(FORMAT, model)
        try:
            gallery = TypeAdapter(cls).validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise RungError(
                f"{path} is not a gallery of rung's. Give another --gallery."
            ) from error
        if gallery.format > FORMAT:
            raise RungError(f"{path} was written by a later rung. Upgrade to read it.")
        if gallery.model != model:
            raise RungError(
                f"The people in {path} were enrolled with another model. Enrol them again, into "
                "another --gallery."
            )
        if any(
            not vectors or {*map(len, vectors)} != {WIDTH} for vectors in gallery.people.values()
        ):
            raise RungError(f"{path} is damaged: each person needs embeddings of {WIDTH} numbers.")
        return gallery

    def write(self, path: Path) -> None:
        with files.atomic(path) as draft:
            draft.touch(0o600)  # Embeddings identify people.
            draft.write_text(json.dumps(vars(self)), "ascii")

    def centre(self, name: str) -> np.ndarray:
        """The mean of a person's embeddings, at unit length."""
        mean = np.mean(self.people[name], axis=0)
        return mean / max(float(np.linalg.norm(mean)), 1e-12)


@dataclass(frozen=True, eq=False)
class EmbeddedPhotos:
    """The embeddings of the faces in some photos.

    A row for each face. One with an error has a vector of zeros. Tables may give names.
    """

    ids: np.ndarray
    vectors: np.ndarray
    errors: dict[int, str]
    boxes: Sequence[Any]
    names: Sequence[str] = ()

    def whole(self) -> np.ndarray:
        """The vectors, or an error if any photo could not be read."""
        if self.errors:
            raise RungError(next(iter(self.errors.values())))
        return self.vectors


def _names_in(table: Table, target: str) -> list[str]:
    columns = {
        name.strip().casefold(): values for name, values in table.columns.items() if table.header
    }
    wanted = (target.casefold(), "name", "person", "label", "identity")
    if (column := next((columns[name] for name in wanted if name in columns), None)) is None:
        return []
    if not column.levels:
        return ["" if np.isnan(number) else f"{number:.15g}" for number in column.values]
    return np.array([*column.levels, ""], object)[column.values].tolist()


@dataclass(frozen=True, eq=False)
class Recogniser:
    """A run of the task faces, used to embed photos and to set the threshold of a match."""

    predictor: Predictor

    def __post_init__(self) -> None:
        if self.predictor.task.name != "faces":
            raise RungError(
                f"{self.predictor.stored.path} is a run of the task {self.predictor.task.name}. "
                "Train one with --task faces."
            )

    @cached_property
    def model(self) -> str:
        """A hash of the weights."""
        weights = self.predictor.model[0].network.state_dict()
        parts = (weights[name].contiguous().numpy().tobytes() for name in sorted(weights))
        return hashlib.blake2b(b"".join(parts), digest_size=16).hexdigest()

    def see(self, source: Any, every: bool = False) -> EmbeddedPhotos:
        """Embed the photos: with a detector, the largest face of each, or ``every`` one."""
        model, settings = cast(FaceEmbedder, self.predictor.task.model), self.predictor.settings
        images, boxes = list_images(source, settings, labelled=False), list[Any]()
        names = () if every else _names_in(images.table, model.target.target)
        if settings.detector:
            images, boxes = crop_faces(images, settings, every)
        examples = model.input.decode(Scenes(images, ()))
        rows = np.delete(np.arange(len(images)), list(examples.errors))
        vectors = np.zeros((len(images), WIDTH))
        vectors[rows] = pairs.embeddings(self.predictor.values(examples, rows)).reshape(-1, WIDTH)
        return EmbeddedPhotos(images.ids, vectors, dict(examples.errors), boxes, names)

    @cached_property
    def _dev(self) -> pairs.Pairs:
        table = pd.read_parquet(self.predictor.stored.path / folder.PREDICTIONS).query(
            "split == 'dev'"
        )
        return pairs.Pairs.of(list(table["label"]), np.array(list(table["embedding"]), np.float32))

    def threshold(self, false_accepts: float | None, people: int = 1) -> tuple[float, str]:
        """The threshold for a rate of false accepts among ``people``, and any doubt about it.

        Each of them is one more chance to be mistaken, so the rate is divided among them.
        """
        stored = self.predictor.stored.manifest.decision.rule(0).threshold
        rate = false_accepts or self.predictor.settings.false_accepts
        threshold = self._dev.threshold(rate / people)
        if false_accepts is None:  # A --require may have moved the run's own.
            threshold = stored if people == 1 else max(stored, threshold)
        strangers = int(np.sum(~self._dev.same))
        among = f" among {people:,} people" if people > 1 else ""
        doubt = (
            f"Dev has {strangers:,} pairs of strangers, too few to vouch for {rate:g} false "
            f"accepts{among}. The threshold is that of the "
            "most alike pair, and more strangers may pass."
        )
        return threshold, doubt if strangers * rate / people < 1 else ""

    def enrolled(self, gallery: Gallery, names: Sequence[str], vectors: np.ndarray) -> Gallery:
        """``gallery`` with these embeddings added, except for duplicates."""
        people = {name: list(embeddings) for name, embeddings in gallery.people.items()}
        for name, vector in zip(names, vectors.round(6).tolist(), strict=True):
            if vector not in people.setdefault(name, []):
                people[name].append(vector)
        return replace(gallery, people=people)
