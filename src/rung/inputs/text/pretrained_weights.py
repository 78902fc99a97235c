"""Stored word vectors, from which the embeddings of a network on text start."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.text.tokens import Vocabulary
from rung.data.vectors.files import read_vectors
from rung.nets.text.embedding import Embedding
from rung.settings import Reading, Settings
from rung.task import settings_checks

MAX_ADDED_WORDS = 20_000
"""The file's commonest words join the vocabulary, so that new texts may use them."""


@dataclass(frozen=True, eq=False)
class PretrainedEmbeddings:
    """The stored vectors of the tokens ``ids``."""

    ids: np.ndarray
    vectors: np.ndarray
    notes: tuple[Finding, ...] = ()

    @property
    def values(self) -> dict[str, Any]:
        return {"embedding": self.vectors.shape[1]}

    def load_into(self, network: nn.Module) -> nn.Module:
        """Load the vectors into the network's first table of embeddings."""
        table = next(module for module in network.modules() if isinstance(module, Embedding))
        table.start_from(torch.from_numpy(self.ids), torch.from_numpy(self.vectors))
        return network


def load_embeddings(
    vocabulary: Vocabulary, settings: Settings, *, widen: bool
) -> tuple[Vocabulary, PretrainedEmbeddings | None]:
    """The vectors that ``embeddings`` names. If ``widen``, the vocabulary takes in more words."""
    if settings.embeddings is None:
        settings_checks.refuse(
            settings, ["freeze_embeddings"], "a network without --set embeddings=FILE"
        )
        return vocabulary, None
    if vocabulary.unit != "words":
        raise RungError(f"Stored vectors are for words, and not for tokens={vocabulary.unit}.")
    wanted = {token.strip().lower() for token in vocabulary.tokens}
    path = Path(settings.embeddings).expanduser()
    stored = read_vectors(
        path,
        Reading(max_archive_mb=settings.max_archive_mb),
        lambda place, word: place < MAX_ADDED_WORDS or word.lower() in wanted,
    )
    if (width := stored.matrix.shape[1]) != (settings.embedding or width):
        raise RungError(f"The vectors of {path} are {width} wide, so embedding cannot be another.")
    places = {word.lower(): place for word, place in reversed(stored.places.items())}
    known = sum(token.strip().lower() in places for token in vocabulary.tokens)
    message = f"{path} has vectors for {known:,} of the {len(vocabulary.tokens):,} training words."
    note = Finding("input", "note" if 2 * known > len(wanted) else "warning", "embeddings", message)
    if widen:
        more = map(vocabulary.prepared, stored.words[:MAX_ADDED_WORDS])
        tokens = tuple(dict.fromkeys((*vocabulary.tokens, *more)))
        vocabulary = replace(vocabulary, tokens=tokens[: settings.vocabulary])
    rows = {
        number: stored.places.get(token.strip(), places.get(token.strip().lower(), -1))
        for token, number in vocabulary.numbers.items()
    }
    ids = np.array([number for number, place in rows.items() if place >= 0], np.int64)
    return vocabulary, PretrainedEmbeddings(
        ids, stored.matrix[[rows[number] for number in ids]], (note,)
    )


def names_encoder(model: str | None) -> bool:
    """Whether ``model`` is a name on the Hub or a local folder."""
    return model is not None and ("/" in model or Path(model).expanduser().is_dir())
