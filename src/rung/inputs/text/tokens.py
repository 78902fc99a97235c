"""What the inputs made of text share: their views for the diagnosis, and batches of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from rung.core.errors import RungError, unknown
from rung.core.records import Shown
from rung.data.input_spec import InputSpec
from rung.inputs.text import views
from rung.inputs.text.pretrained_weights import PretrainedEmbeddings
from rung.nets.own import OWN
from rung.settings import Settings
from rung.task import Examples, Input, settings_checks

TOKENS_AT_ONCE = 4096
SEQUENCE_SETTINGS = frozenset(
    {"target", "drop", "group", "label_smoothing", *settings_checks.TEXT}
    - {"word_ngrams", "character_ngrams", "kernels"}
)
"""The allow-list of the tasks whose output is a sequence too."""

X = TypeVar("X")


@dataclass(frozen=True, eq=False)
class TokenInput(Input[X]):
    """Text as tokens. Its data has ``texts``, and its units' ``lengths`` as ``[sequences, units]``.

    Stored word vectors, ``embeddings``, are known only while training.
    """

    even_batches: ClassVar[bool] = True

    embeddings: PretrainedEmbeddings | None = field(default=None, kw_only=True)

    def spec(self) -> InputSpec:
        return InputSpec("text")

    def lengths(self, data: Any) -> np.ndarray:
        return data.lengths

    def inference_size(self, device: str) -> int:
        return TOKENS_AT_ONCE * (1 if device == "cpu" else 2)

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return views.properties(list(examples.inputs.texts[rows]))

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return views.text_embeddings(list(examples.inputs.texts[rows]))

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return views.text_previews(list(examples.inputs.texts[rows]))


def check_tokens(settings: Settings, what: str) -> None:
    """Refuse what no network on tokens can do."""
    if settings.norm != "none":
        raise RungError(f"The setting norm has no effect on {what}. Leave it out.")
    if settings.model == OWN:
        raise RungError(
            "A module of your own cannot know rung's tokens. Give it a torch Dataset of your own "
            "tokens, or choose one of rung's models."
        )


def check_sequences(settings: Settings, what: str) -> None:
    """Refuse what a task whose output is a sequence cannot do."""
    check_tokens(settings, what)
    if settings.loss not in ("auto", "cross_entropy"):
        raise RungError(f"The loss for {what} is cross-entropy, so it cannot be {settings.loss}.")
    if (settings.ensemble or 1) > 1:
        raise RungError(f"Sequences cannot be averaged, so {what} have no ensemble. Leave it out.")


def check_model(name: str | None, known: Sequence[str]) -> None:
    """Refuse a model that is not among the ``known``."""
    if name is not None and name not in known:
        raise unknown("model", name, known)
