"""Identities, the target of face verification: who each photo shows, scored on pairs of photos."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.errors import listing
from rung.core.records import Finding, Role
from rung.core.values import object_array
from rung.data.reading import level_key
from rung.data.scenes import Scenes
from rung.metrics import Decision, Metric, pairs
from rung.settings import Settings
from rung.targets.scenes import Annotated, SceneTarget
from rung.task import Examples, Raw


@dataclass(frozen=True)
class Identities(SceneTarget):
    """The target of face verification. A prediction is an ``embedding``.

    Two images are of one person if the cosine of their embeddings exceeds ``threshold``.
    ``target`` is the column of names, where the data is a table, and ``people`` those of training.
    """

    false_accepts: float
    threshold: float = 0.5
    target: str = ""
    people: tuple[str, ...] = ()

    has_threshold = True

    @classmethod
    def fit(
        cls, raw: Raw[Annotated[Scenes]], train: np.ndarray, settings: Settings
    ) -> tuple[Self, Examples]:
        scenes = raw.content.scenes
        names = object_array(image.label for image in scenes.marks)
        people = tuple(sorted({*names[train]}))
        target = cls(settings.false_accepts, target=scenes.names[0], people=people)
        return target, replace(raw.examples(), truth=names)

    def encode(self, examples: Examples, annotations: Scenes, settings: Settings) -> Examples:
        names = object_array(image.label for image in annotations.marks)
        notes = (*examples.notes, *identity_leakage(self.people, names, "new"))
        return replace(examples, truth=names, groups=pd.factorize(names)[0], notes=notes)

    def decided(self, decision: Decision) -> Self:
        return replace(self, threshold=decision.rule(0).threshold)

    def metrics(self) -> dict[str, Metric]:
        return pairs.pair_metrics(self.threshold)

    def thresholds(self, truth: np.ndarray, predictions: np.ndarray) -> Sequence[float]:
        """The threshold of ``false_accepts``, then others for a requirement, from the nearest."""
        compared = pairs.collect(truth, predictions)
        chosen = compared.threshold(self.false_accepts)
        others = [compared.threshold(rate) for rate in np.geomspace(1e-5, 0.9, 60)]
        return sorted({chosen, *others}, key=lambda threshold: (abs(threshold - chosen), threshold))

    def described(self, truth: np.ndarray, predictions: np.ndarray) -> str:
        compared, weights = pairs.collect(truth, predictions), np.ones(len(truth))
        genuine, impostors = (
            compared.accepted(weights, same, self.threshold) for same in (True, False)
        )
        return (
            f"Two images are one person's above a similarity of {self.threshold:.3f}. On dev that "
            f"accepts {genuine:.1%} of the pairs of one person, and {impostors:.2%} of the "
            f"{np.sum(~compared.same):,} pairs of strangers."
        )

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return pairs.collect(truth, predictions).misranked()

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        return self.losses(truth, predictions), True

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        return {"embedding": pd.Series([face["embedding"] for face in predictions], dtype=object)}

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": pd.Series(truth, dtype="str")})

    def roles(self) -> tuple[Role, ...]:
        return (Role("who is who", "embedding", "scored on pairs of people unseen in training"),)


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
