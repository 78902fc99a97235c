"""Reading a text from scratch as a sequence of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from torch import nn

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.text.sequences import Tokenised
from rung.data.text.tokens import START, Vocabulary
from rung.inputs.text import views
from rung.models import budgets, planning
from rung.nets.text.classifiers import Classifier
from rung.nets.text.encoders import ENCODERS
from rung.settings import Recipe, Settings
from rung.task import settings_checks

ON_TOKENS = ("textcnn", *ENCODERS)
MAX_TOKENS, MAX_WORDS = 512, 30_000


@dataclass(frozen=True)
class TokenConfig:
    """The input config of a model trained from scratch: its vocabulary and the most tokens."""

    vocabulary: Vocabulary
    longest: int
    typical: int = 1
    kind: Literal["tokens"] = "tokens"

    @classmethod
    def fitted(cls, texts: Sequence[str], settings: Settings) -> Self:
        settings_checks.refuse(
            settings, ("word_ngrams", "character_ngrams"), f"the model {settings.model}"
        )
        unit = settings.tokens or "words"
        most = settings.vocabulary or (4_000 if unit == "subwords" else MAX_WORDS)
        blank = Vocabulary(unit, settings.lowercase is not False)
        least = 1 if settings.embeddings or len(texts) < 200 else 2
        return cls(blank.fitted(texts, most, least), settings.max_tokens or MAX_TOKENS)

    def describe(self) -> str:
        return f"{len(self.vocabulary.tokens):,} {self.vocabulary.unit}"

    def encode(self, texts: Sequence[str]) -> tuple[Tokenised, list[Finding]]:
        tokens = self.vocabulary.encode(texts)
        notes = views.truncation_notes(tokens.lengths, self.longest) + views.unknown_tokens(tokens)
        return tokens.cut(self.longest).framed(first=START), notes

    def network(self, outputs: int, recipe: Recipe) -> nn.Module:
        if recipe.model not in ON_TOKENS:
            raise RungError(f"The model {recipe.model} reads texts in another way than this run's.")
        return Classifier(len(self.vocabulary), outputs, recipe, self.longest + 1)


def token_size_schedule(model: str, rows: int) -> planning.SizeSchedule:
    """The model sizes and hyperparameters of a classifier on tokens."""

    def values(shape: planning.Shape, epochs: float) -> dict[str, Any]:
        return {
            "model": model,
            "embedding": 64,
            "batch_size": budgets.batch_size(rows, 64),
            "learning_rate": 0.004 if model in ("rnn", "transformer") else 0.015,
            "weight_decay": 0.3,
            "dropout": 0.1 if model == "transformer" else 0.4,
            "token_dropout": 0.2,
        }

    shapes = ((64, 64), (128, 128)) if model == "transformer" else ((64,), (128,))
    return planning.SizeSchedule(shapes, values, rows, 4, 4, most_weights=100 * rows)
