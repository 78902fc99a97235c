"""How a whole text becomes numbers: as a bag of n-grams, a vocabulary's tokens or a Hub model's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from torch import Tensor

from rung.core.graphs import BATCH, Axis, GraphInput, Processing
from rung.core.records import Finding
from rung.data.text.ngrams import Ngrams, characters_help
from rung.data.text.sequences import Tokenised
from rung.data.text.tokens import START, Vocabulary
from rung.inputs.text import exports, views
from rung.nets.text.hub import PretrainedConfig
from rung.nets.text.sentence import Conventions
from rung.settings import Settings
from rung.task import settings_checks

MAX_NGRAMS = 500_000
MAX_VOTES, MAX_OUTPUTS_FOR_VOTES = 4_000_000, 40
"""N-grams times outputs. With more outputs than that leaves room for, embeddings are narrower."""
MAX_TOKENS, MAX_WORDS = 512, 30_000
_NOT_FOR_BAGS = (
    *("tokens", "max_tokens", "embeddings", "freeze_embeddings", "truncate", "kernels"),
    *("bidirectional", "attention_heads", "positions"),
)
_JOINING = "The text is the cells of the `columns`, joined by line breaks, if there are several."
_PAIRING = (
    "The two `columns` are a pair. The first one's text gives `tokens`, and the second one's gives "
    "`second_tokens` in the same way."
)
_PREFIXING = "For `tokens`, put `prefix` before the text."


@dataclass(frozen=True)
class BagConfig:
    """The input config of a bag of n-grams.

    ``typical`` is the n-grams in a text. ``hashes`` are stored as a tensor.
    """

    words: int
    characters: int
    lowercase: bool
    typical: int = 1
    kind: Literal["bag"] = "bag"
    capitals: bool = False

    @classmethod
    def fitted(
        cls, texts: Sequence[str], outputs: int, settings: Settings, capitals: bool = False
    ) -> tuple[Self, Ngrams]:
        """The config for ``texts``, and the n-grams that are kept of them."""
        settings_checks.refuse(settings, _NOT_FOR_BAGS, "the model bag")
        if (characters := settings.character_ngrams) is None:
            characters = 6 if characters_help(texts) else 0
        form = cls(settings.word_ngrams, characters, settings.lowercase is not False)
        form = replace(form, capitals=capitals and settings.lowercase is None)
        most = min(MAX_NGRAMS, MAX_VOTES // min(outputs, MAX_OUTPUTS_FOR_VOTES))
        return form, form.ngrams().fitted(texts, settings.vocabulary or most)

    def ngrams(self, hashes: Tensor | None = None) -> Ngrams:
        blank = Ngrams(self.words, self.characters, self.lowercase, capitals=self.capitals)
        return blank if hashes is None else replace(blank, hashes=hashes.numpy())

    def describe(self, ngrams: Ngrams) -> str:
        units = "words and characters" if self.characters else "words"
        return f"{len(ngrams.hashes):,} n-grams of {units}"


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


@dataclass(frozen=True)
class HubConfig:
    """The input config of a pretrained encoder: its tokenizer and the most tokens in a text.

    The two columns of a ``pair`` are encoded apart.
    """

    published: PretrainedConfig
    longest: int
    typical: int = 1
    kind: Literal["hub"] = "hub"
    conventions: Conventions = field(default_factory=Conventions)
    pair: bool = False

    def describe(self) -> str:
        return f"{'as a pair, ' if self.pair else ''}through the pretrained {self.published.name}"

    def encode(self, texts: Sequence[str]) -> tuple[Tokenised, list[Finding]]:
        tokens = Tokenised.of(self.published.encode([*map(self.conventions.prepare, texts)]))
        notes = views.truncation_notes(tokens.lengths, room := self.longest - 2)
        return tokens.cut(room).framed(*self.published.frame), notes


def export_inputs(
    form: BagConfig | TokenConfig | HubConfig, ngrams: Ngrams | None, columns: tuple[str, ...]
) -> tuple[list[GraphInput], Processing]:
    """The graph's inputs, and the preprocessing that makes them from a text."""
    pair = isinstance(form, HubConfig) and form.pair
    joining = (_PAIRING,) if pair else (_JOINING,) if len(columns) > 1 else ()
    outside = Processing(joining, facts={"columns": columns})
    if isinstance(form, TokenConfig):
        outside += exports.tokenising_steps(form.vocabulary, "vocabulary")
        outside += exports.framing_step(
            f"`tokens` is {START}, and then the first `longest` numbers."
        )
        tokens = exports.token_input("tokens", len(form.vocabulary), form.longest + 1)
        return [tokens], outside + Processing(facts={"longest": form.longest})
    if isinstance(form, HubConfig):
        if prefix := form.conventions.prefix:
            outside += Processing((_PREFIXING,), facts={"prefix": prefix})
        if form.conventions.lowercase:
            outside += Processing(("For `tokens`, put the text in lower case.",))
        outside += exports.hub_tokenising_steps(form.published)
        outside += exports.framing_step("`tokens` is the text's first `longest` numbers, framed.")
        tokens = exports.hub_input(form.published, form.longest)
        length = Axis("second_length", 5, 1, form.longest)
        second = [replace(tokens, name="second_tokens", shape=(BATCH, length))] if pair else []
        return [tokens, *second], outside + Processing(facts={"longest": form.longest - 2})
    assert ngrams is not None
    outside += exports.ngram_steps(ngrams, "`hashes.npy`")
    outside += exports.framing_step("`ngrams` is those numbers in any order, or a single 0.")
    bags = exports.token_input("ngrams", len(ngrams), None)
    return [bags], outside + Processing(files={"hashes.npy": ngrams.hashes})
