"""Words as a tagger reads them: by vocabulary and spelling, or as a pretrained encoder's tokens."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from rung.core.graphs import BATCH, Axis, GraphInput, Processing, random_tokens
from rung.core.records import Finding, Role
from rung.core.values import object_array
from rung.data.text.conll import Columns, Sentence
from rung.data.text.sequences import Pieces, Tokenised, ranges, span_indices
from rung.data.text.tokens import END, PAD, START, UNKNOWN, Vocabulary, most_common
from rung.inputs.text import encoders, exports
from rung.inputs.text.pretrained_weights import load_embeddings
from rung.inputs.text.tokens import TokenInput
from rung.nets.default_model import from_scratch_note
from rung.nets.hub import storable_state
from rung.nets.text.encoders import ENCODERS
from rung.nets.text.hub import HubText, PretrainedConfig
from rung.nets.text.tagger import SHAPES
from rung.settings import Settings
from rung.targets.tags import Tags
from rung.task import Examples, Raw, State
from rung.tasks.text.tag.sentences import SplitText, documents, read_tagged, read_untagged

MAX_WORDS, MAX_VOCABULARY = 256, 50_000
EDGE = 7
"""The characters that are read at each end of a long word."""
MAX_PIECES_IN_A_WORD = 8
_PASSAGE = 25
_SCRATCH_COST = (
    "On public English sentences, a pretrained encoder finds names with a quarter fewer errors."
)
_SPELLING = (
    "`shapes` is a sum for each word: 1 if it starts with a capital, 2 if all its letters are "
    "capitals, 4 if a later one is, 8 if it has a digit, and 16 if it has anything but letters and "
    "digits.",
    f"`characters` spells each word in NFC, a long one by its first {EDGE} and last {EDGE} "
    "characters alone. It holds 2, then each one's place in `characters.json` or else 1, then 3.",
)
_FIRSTS = (
    f"Encode each word on its own, with a space in front, and keep up to {MAX_PIECES_IN_A_WORD} "
    "tokens. `tokens` is all of those in a row, framed, and `firsts` is the place in it of each "
    "word's first token."
)


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The distinct words of all sentences, each encoded once.

    Word i of all sentences is the distinct word ``codes[i]``, and ``spelled`` has those.
    """

    codes: np.ndarray
    spelled: Tokenised
    numbers: np.ndarray | None = None
    shapes: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class EncodedSentences:
    """Sentences, encoded for a tagger. ``starts`` cuts all their words into sentences."""

    cuts: list[SplitText]
    starts: np.ndarray
    lexicon: Lexicon
    pieces: Pieces

    @cached_property
    def texts(self) -> np.ndarray:
        return object_array(cut.text for cut in self.cuts)

    @property
    def lengths(self) -> np.ndarray:
        return self.pieces.lengths[None]

    def passages(self, rows: np.ndarray, size: int) -> np.ndarray:
        """In how many passages each word stands. A name that fills one story is still rare."""
        assert self.lexicon.numbers is not None
        words = Tokenised(self.lexicon.numbers[self.lexicon.codes], self.starts).taken(rows)
        pairs = np.unique(rows[words.owners] // _PASSAGE * size + words.ids)
        return np.bincount(pairs % size, minlength=size)


def _shape(word: str) -> int:
    marks = [word[:1].isupper(), word.isupper(), any(map(str.isupper, word[1:]))]
    marks += [any(map(str.isdigit, word)), not word.isalnum()]
    return sum(mark << place for place, mark in enumerate(marks))


@dataclass(frozen=True)
class Spelling:
    """Encodes each word by its id, its shape and its characters."""

    words: Vocabulary
    characters: Vocabulary
    longest: int
    kind: Literal["spelling"] = "spelling"

    @classmethod
    def fitted(cls, words: Sequence[str], settings: Settings) -> Self:
        blank = Vocabulary("words", settings.lowercase is not False)
        counts = Counter(map(blank.prepared, words))
        known = replace(blank, tokens=most_common(counts, settings.vocabulary or MAX_VOCABULARY, 1))
        letters = Vocabulary("characters").fitted(words, 5_000, 2)
        return cls(known, letters, settings.max_tokens or MAX_WORDS)

    def describe(self) -> str:
        return f"{len(self.words.tokens):,} words and {len(self.characters.tokens):,} characters"

    def encode(self, words: Sequence[str], starts: np.ndarray) -> tuple[Lexicon, Pieces]:
        codes, distinct = pd.factorize(np.array(words, object))
        short = [w if len(w) <= 2 * EDGE else w[:EDGE] + w[-EDGE:] for w in distinct]
        numbers = self.words.numbered([map(self.words.prepared, distinct)]).ids.astype(np.int64)
        shapes = np.array([_shape(word) for word in distinct], np.int64)
        lexicon = Lexicon(codes, self.characters.encode(short).framed(START, END), numbers, shapes)
        return lexicon, Pieces.of(starts[:-1], starts[1:], self.longest)

    def inputs(
        self, lexicon: Lexicon, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        assert lexicon.numbers is not None
        assert lexicon.shapes is not None
        places, inside = span_indices(starts, ends)
        codes = lexicon.codes[places]
        letters = lexicon.spelled.padded(codes.ravel()).reshape(*codes.shape, -1)
        words, shapes = (np.where(inside, x[codes], PAD) for x in (lexicon.numbers, lexicon.shapes))
        return words, shapes, letters * inside[..., None]

    def export(self) -> tuple[tuple[GraphInput, ...], Processing]:
        words = exports.token_input("words", len(self.words), self.longest)
        letters = (*words.shape, Axis("letters", 5))
        inputs = (
            words,
            GraphInput("shapes", words.shape, partial(torch.randint, SHAPES)),
            GraphInput("characters", letters, random_tokens(len(self.characters))),
        )
        steps = exports.framing_step(
            "`words` has each word's place in `words.json`, or else 1. Look it up in Unicode's NFC"
            + (", in lower case." if self.words.lowercase else ".")
        )
        steps += Processing(_SPELLING) + exports.vocabulary_files(self.words, "words")
        return inputs, steps + exports.vocabulary_files(self.characters, "characters")


@dataclass(frozen=True)
class Subwords:
    """Encodes each word as a pretrained encoder's subword tokens."""

    published: PretrainedConfig
    longest: int
    kind: Literal["subwords"] = "subwords"

    def describe(self) -> str:
        return f"through the pretrained {self.published.name}"

    def encode(self, words: Sequence[str], starts: np.ndarray) -> tuple[Lexicon, Pieces]:
        codes, distinct = pd.factorize(np.array(words, object))
        cut = self.published.encode([f" {word}" for word in distinct])
        room = max(self.longest - 2, 1)
        widest = min(MAX_PIECES_IN_A_WORD, room)
        blank = self.published.encode([" ."])[0] or [UNKNOWN]
        spelled = Tokenised.of((tokens or blank)[:widest] for tokens in cut)
        before = np.concatenate([[0], np.cumsum(spelled.lengths[codes])])
        most = np.maximum(np.diff(starts), 1)
        while True:
            pieces = Pieces.of(starts[:-1], starts[1:], most)
            if not (over := before[pieces.ends] - before[pieces.starts] > room).any():
                return Lexicon(codes, spelled), pieces
            most[pieces.owners[over]] = (pieces.lengths[over] + 1) // 2

    def inputs(
        self, lexicon: Lexicon, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        words = lexicon.spelled.taken(lexicon.codes[ranges(starts, ends - starts)])
        bounds = np.concatenate([[0], np.cumsum(ends - starts)])
        first, last = self.published.frame
        ids = Tokenised(words.ids, words.starts[bounds]).framed(first, last)
        places, _ = span_indices(bounds[:-1], bounds[1:])
        firsts = words.starts[places] - words.starts[bounds[:-1], None] + (first is not None)
        return ids.padded(np.arange(len(starts))), firsts

    def export(self) -> tuple[tuple[GraphInput, ...], Processing]:
        least = min(3, self.longest)
        inputs = (
            exports.hub_input(self.published, self.longest, least),
            GraphInput("firsts", (BATCH, Axis("words", 5)), partial(torch.randint, least)),
        )
        return inputs, exports.hub_tokenising_steps(self.published) + exports.framing_step(_FIRSTS)


@dataclass(frozen=True, eq=False)
class TaggedSentences:
    """The sentences of all sources, and the columns in which the training file had them."""

    sentences: list[Sentence]
    columns: Columns


@dataclass(frozen=True)
class SentenceConfig:
    """What a run stores of the input.

    ``marked`` is for ``SplitText.raw``, and ``typical`` is the words in a sentence.
    """

    columns: Columns
    reader: Annotated[Spelling | Subwords, Field(discriminator="kind")]
    marked: tuple[str, ...]
    typical: int


@dataclass(frozen=True, eq=False)
class SentenceInput(TokenInput[EncodedSentences]):
    """Sentences of words. A unit is a sentence, or a piece of a very long one.

    ``encoder`` has any pretrained weights, and is known only while training.
    """

    config: SentenceConfig
    encoder: HubText | None = None

    @classmethod
    def fit(
        cls,
        raw: Raw[TaggedSentences],
        examples: Examples,
        train: np.ndarray,
        target: Tags,
        settings: Settings,
    ) -> tuple[Self, Examples[EncodedSentences]]:
        words = [word for row in train for word in raw.content.sentences[row].words]
        reader: Spelling | Subwords
        stored = encoder = None
        loaded, notes = _load_encoders(raw, train, settings)
        if loaded:
            published, encoder = loaded[0].published, loaded[0].network
            reader = Subwords(published, min(settings.max_tokens or MAX_WORDS, published.longest))
        else:
            reader = Spelling.fitted(words, settings)
            vocabulary, stored = load_embeddings(reader.words, settings, widen=True)
            reader = replace(reader, words=vocabulary)
        marked = Counter(word.lower() for word in words if word[1:] and not word.isalnum())
        typical = max(round(len(words) / len(train)), 1)
        config = SentenceConfig(raw.content.columns, reader, most_common(marked, 2_000, 2), typical)
        fitted = cls(settings, config, encoder, embeddings=stored)
        encoded = fitted.encode([SplitText.joined(row.words) for row in raw.content.sentences])
        return fitted, examples.with_inputs(encoded, *(stored.notes if stored else ()), *notes)

    def encode(self, cuts: list[SplitText]) -> EncodedSentences:
        starts = np.cumsum([0, *(len(cut.offsets) for cut in cuts)])
        words = [word for cut in cuts for word in cut.words]
        return EncodedSentences(cuts, starts, *self.config.reader.encode(words, starts))

    def read(
        self, source: Any, target: Tags, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[EncodedSentences], list[Sentence] | None]:
        settings, columns = self.settings, self.config.columns
        if labelled:
            sentences, _ = read_tagged(source, settings, columns)
            encoded = self.encode([SplitText.joined(sentence.words) for sentence in sentences])
            ids, groups = np.arange(len(sentences)), documents([sentences])
            return Examples(encoded, ids, groups=groups), sentences
        marked = set(self.config.marked)
        cuts, loaded = read_untagged(source, settings, columns, target.tags, marked, keep)
        return Examples(self.encode(cuts), loaded.ids, kept=loaded.kept, notes=loaded.notes), None

    def state(self) -> State:
        initial = storable_state(self.encoder) if self.encoder else {}
        return replace(State.of(self.config), initial=initial)

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        return cls(settings, state.config(SentenceConfig))

    def roles(self) -> tuple[Role, ...]:
        column = f"with the tags of column {self.config.columns.tag_name}"
        return (Role("sentences", "text", f"{column}, {self.config.reader.describe()}"),)

    def units(self, data: EncodedSentences, rows: np.ndarray) -> np.ndarray:
        return data.pieces.belonging(rows)


def _load_encoders(
    raw: Raw[TaggedSentences], train: np.ndarray, settings: Settings
) -> tuple[list[encoders.LoadedEncoder], tuple[Finding, ...]]:
    """The encoder to fine-tune, if any. The default is chosen by the sentences' language."""
    if encoders.trains_from_scratch(settings, ENCODERS, own=["hidden"]):
        return [], (from_scratch_note(_SCRATCH_COST, settings),)

    def defaults(download: bool) -> list[str]:
        texts = [" ".join(raw.content.sentences[row].words) for row in train]
        return [encoders.MINILM if encoders.is_english(texts, download) else encoders.MULTILINGUAL]

    return encoders.load_encoders(settings, raw.prior, "reader", defaults, _SCRATCH_COST)
