"""Vocabularies of characters, words or subwords, in any script.

Subwords are byte-level byte-pair encodings (Sennrich et al., 2016; Radford et al., 2019), so no
text has an unknown one.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
import regex

from rung.data.text.sequences import Tokenised
from rung.settings.text import Unit

PAD, UNKNOWN, START, END = range(4)
SPECIALS = ("<pad>", "<unknown>", "<start>", "<end>")

Spacing = Literal["dropped", "kept", "added"]
"""A model that only reads drops the space between words. One that writes keeps it as the start of
the next token, and may add one before the text, so that a first word is like any other."""

# These scripts put no spaces between words, so each character stands as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_RUN = rf"[\p{{L}}\p{{N}}_--{_UNSPACED}][\w--{_UNSPACED}]*"
_WORD = rf"{_RUN}(?:['’]{_RUN})*|(?!\s)\X"
WORD = regex.compile(_WORD, regex.V1)
_SPACED_WORD = regex.compile(rf" ?(?:{_WORD})|\s", regex.V1)
UNSPACED = regex.compile(_UNSPACED)


def normalise_unicode(text: str) -> str:
    """Text in the form NFC: one spelling for accents, whichever system saved them."""
    return unicodedata.normalize("NFC", text)


def words_of(text: str) -> list[str]:
    """Words and single marks, without the space between them."""
    return WORD.findall(text)


def code_points(text: str) -> np.ndarray:
    """The text's Unicode code points, as uint32."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def most_common(counts: Counter[str], most: int, least: int) -> tuple[str, ...]:
    """Up to ``most`` tokens that occur ``least`` times or more, the commonest first."""
    kept = sorted((-count, token) for token, count in counts.items() if count >= least)
    return tuple(token for _, token in kept[:most])


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer of characters, words or subwords, with its tokens.

    Token i of ``tokens`` has the number ``i + len(SPECIALS)``.
    """

    unit: Unit
    lowercase: bool = False
    spacing: Spacing = "dropped"
    tokens: tuple[str, ...] = ()
    merges: tuple[tuple[str, str], ...] = ()

    def fitted(self, texts: Sequence[str], most: int, least: int = 1) -> Self:
        """With up to ``most`` tokens, each seen ``least`` times. Subwords keep all 256 bytes."""
        prepared = [self.prepared(text) for text in texts]
        if self.unit == "subwords":
            tokens, merges = _learn_subwords(prepared, most)
            return replace(self, tokens=tokens, merges=merges)
        counts = Counter(chain.from_iterable(map(self._pieces, prepared)))
        return replace(self, tokens=most_common(counts, most, least))

    def __len__(self) -> int:
        return len(SPECIALS) + len(self.tokens)

    def prepared(self, text: str) -> str:
        text = normalise_unicode(text).lower() if self.lowercase else normalise_unicode(text)
        if self.unit == "subwords":
            text = text.encode(errors="replace").decode()  # Half a surrogate pair has no bytes.
            if self.spacing == "dropped":
                return "".join(" " + chunk for chunk in text.split())
        return (
            " " + text if self.spacing == "added" and self.unit != "characters" and text else text
        )

    def pieces(self, text: str) -> Sequence[str]:
        """The text's characters or words, known or not."""
        return self._pieces(self.prepared(text))

    def _pieces(self, prepared: str) -> Sequence[str]:
        if self.unit == "characters":
            return prepared
        return self.pattern.findall(prepared)

    @property
    def pattern(self) -> Any:
        """What matches each word."""
        return WORD if self.spacing == "dropped" else _SPACED_WORD

    @property
    def tokenizer(self) -> str:
        """The subwords, as the text of a ``tokenizer.json``."""
        return str(self._subwords.to_str())

    def encode(self, texts: Sequence[str]) -> Tokenised:
        prepared = [self.prepared(text) for text in texts]
        if self.unit == "subwords":
            encoded = Tokenised.of(e.ids for e in self._subwords.encode_batch_fast(prepared))
            return Tokenised(encoded.ids + len(SPECIALS), encoded.starts)
        if self.unit == "characters":
            numbers = np.full(0x110000, UNKNOWN, np.int32)
            numbers[code_points("".join(self.tokens))] = np.arange(len(SPECIALS), len(self))
            ids = numbers[code_points("".join(prepared))]
            return Tokenised.of_lengths(ids, [len(text) for text in prepared])
        return self.numbered(map(self._pieces, prepared))

    def numbered(self, sequences: Iterable[Iterable[str]]) -> Tokenised:
        """For text that is already cut into tokens."""
        find = self.numbers.get
        return Tokenised.of([find(token, UNKNOWN) for token in tokens] for tokens in sequences)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of tokens that a model wrote. Special tokens have none."""
        places = [int(i) - len(SPECIALS) for i in ids if i >= len(SPECIALS)]
        if self.unit == "subwords":
            text: str = self._subwords.decode(places)
        else:
            separator = " " if self.unit == "words" and self.spacing == "dropped" else ""
            text = separator.join(self.tokens[place] for place in places)
        return text if self.spacing == "kept" or self.unit == "characters" else text.lstrip(" ")

    def spelled(self, ids: Iterable[int]) -> list[str]:
        """Each token as a person reads it."""
        return [SPECIALS[i] if i < len(SPECIALS) else self.decode([i]).strip() or "␣" for i in ids]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {token: i for i, token in enumerate(self.tokens, len(SPECIALS))}

    @cached_property
    def _subwords(self) -> Any:
        from tokenizers.models import BPE

        numbers = {token: i for i, token in enumerate(self.tokens)}
        return _byte_level(BPE(numbers, list(self.merges)))


def _byte_level(model: Any) -> Any:
    from tokenizers import Tokenizer, decoders, pre_tokenizers

    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _learn_subwords(
    texts: Sequence[str], most: int
) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    from tokenizers import models, pre_tokenizers, trainers

    tokenizer = _byte_level(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=most,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = tuple(sorted(model["vocab"], key=model["vocab"].get))
    return tokens, tuple((left, right) for left, right in model["merges"])
