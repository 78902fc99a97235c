"""The input of a language model: the lines, tunes or passages of a source, as tokens.

An example is an item, or a passage of running text that is read after those before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.core.records import Role
from rung.core.values import object_array
from rung.data.reading import read_table
from rung.data.reading.streams import format_suffix
from rung.data.text import abc, corpus
from rung.data.text.files import as_path
from rung.data.text.tokens import Vocabulary
from rung.data.trees import is_tree
from rung.inputs.parts import given_in, places_in
from rung.inputs.text import views
from rung.inputs.text.generators import HubVocabulary, choose_generator, context_of
from rung.inputs.text.pretrained_weights import load_embeddings
from rung.inputs.text.reading import Place, has_columns, is_text_list, joined_cells, new_texts
from rung.inputs.text.tokens import TokenInput
from rung.nets.text.encoders import ENCODERS
from rung.nets.text.generators import GeneratorConfig
from rung.settings import Settings
from rung.targets.next_tokens import NextTokens
from rung.task import Examples, Raw, Sources, State
from rung.tasks.text.language.stream import Stream

CONTEXTS = {"running": 128, "lines": 128, "tunes": 256}
PRETRAINED, PRETRAINED_CONTEXT = "distilbert/distilgpt2", 256
NEIGHBOURS = 8
"""Passages that count as one group in intervals, since they share a subject."""


@dataclass(frozen=True, eq=False)
class Corpus:
    """Texts of one ``kind``, and their ``place`` if they came in a table."""

    texts: np.ndarray
    kind: corpus.Items
    place: Place


@dataclass(frozen=True)
class CorpusConfig:
    """The kind of the texts, and how they are tokenised.

    ``typical`` is the tokens in a window, and ``longest`` those in the longest item.
    """

    kind: corpus.Items
    place: Place
    vocabulary: Vocabulary | HubVocabulary
    context: int
    typical: int
    longest: int

    @property
    def running(self) -> bool:
        return self.kind == "running"


@dataclass(frozen=True, eq=False)
class CorpusInput(TokenInput[Stream]):
    """Texts as one stream of tokens. Its units are the pieces that one window scores."""

    config: CorpusConfig

    @classmethod
    def fit(
        cls,
        raw: Raw[Corpus],
        examples: Examples,
        train: np.ndarray,
        target: NextTokens,
        settings: Settings,
    ) -> tuple[Self, Examples[Stream]]:
        texts, kind, running = raw.content.texts, raw.content.kind, raw.content.kind == "running"
        published, _ = choose_generator(settings, raw.prior, "vocabulary", ENCODERS, PRETRAINED)
        vocabulary: Vocabulary | HubVocabulary
        if published:
            vocabulary, stored = _pretrained_vocabulary(published, kind), None
            context = context_of(published, settings, PRETRAINED_CONTEXT)
        else:
            blank = _fit_vocabulary(list(texts[train]), running, settings)
            vocabulary, stored = load_embeddings(blank, settings, widen=False)
            context = settings.max_tokens or CONTEXTS[kind]
        stream = Stream.of(texts, (examples.ids > 0) & running, vocabulary, running, context)
        sizes = stream.sizes[train]
        typical = context if running else min(round(sizes.mean()), context)
        config = CorpusConfig(
            kind, raw.content.place, vocabulary, context, typical, int(sizes.max())
        )
        examples = examples.with_inputs(stream, *(stored.notes if stored else ()))
        return cls(settings, config, embeddings=stored), examples

    def read(
        self, source: Any, target: NextTokens, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[Stream], Corpus]:
        """To predict, a file has a text a line, unless it holds tunes or ``items`` is set."""
        config, settings = self.config, self.settings
        kind = config.kind if labelled or config.kind == "tunes" else settings.items or "lines"
        if labelled or (kind != "lines" and as_path(source)):
            source = list(_read_items(source, kind, config.place, settings).texts)
        else:
            kind = "lines"
        loaded = new_texts(source, config.place, settings, keep)
        texts, places = loaded.texts, np.arange(len(loaded.ids))
        if config.kind == "tunes":
            texts = object_array(map(abc.strip_tune, texts))
        follows = (places > 0) & (kind == "running")
        stream = Stream.of(texts, follows, config.vocabulary, config.running, config.context)
        groups = _neighbours(len(places), places) if kind == "running" else None
        examples = Examples(stream, loaded.ids, groups=groups, kept=loaded.kept, notes=loaded.notes)
        return examples, Corpus(texts, config.kind, config.place)

    def state(self) -> State:
        return State.of(self.config)

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        return cls(settings, state.config(CorpusConfig))

    def roles(self) -> tuple[Role, ...]:
        config = self.config
        name = {"running": "running text, in passages", "lines": "one item a line"}.get(config.kind)
        if isinstance(config.vocabulary, HubVocabulary):
            tokens = f"the subwords of {config.vocabulary.published.name}"
        else:
            tokens = f"{len(config.vocabulary.tokens):,} {config.vocabulary.unit}"
        return (Role(name or "ABC tunes", "text", f"{tokens}, {config.context:,} at once"),)

    def units(self, data: Stream, rows: np.ndarray) -> np.ndarray:
        return data.pieces.belonging(rows)

    def inference_size(self, device: str) -> int:
        """With a pretrained model's vocabulary, the scores take most memory."""
        is_pretrained = isinstance(self.config.vocabulary, HubVocabulary)
        return super().inference_size(device) // (4 if is_pretrained else 1)


def _fit_vocabulary(texts: list[str], running: bool, settings: Settings) -> Vocabulary:
    unit = settings.tokens or ("words" if settings.embeddings else "characters")
    most = int(np.clip(sum(map(len, texts)) / 500, 500, 8_000)) if unit == "subwords" else 10_000
    blank = Vocabulary(unit, bool(settings.lowercase), "kept")
    learned = [*texts, "\n\n"] if running else texts
    return blank.fitted(learned, settings.vocabulary or most, 1 + (unit == "words"))


def _pretrained_vocabulary(published: GeneratorConfig, kind: corpus.Items) -> HubVocabulary:
    """A line also ends at a line break, which is what a pretrained model expects there."""
    if published.is_seq2seq:
        raise RungError(
            f"{published.name} writes one text for another, so it is for --task translate. A "
            f"language model takes a causal one, such as {PRETRAINED}."
        )
    breaks = published.own_numbers(["\n"])[0][-1:] if kind == "lines" else []
    return HubVocabulary(published, tuple(dict.fromkeys((*published.ends, *breaks))))


def read_corpus(sources: Sources, settings: Settings) -> Raw[Corpus]:
    """Read the texts of all sources."""
    main = _read_items(sources.data, settings.items, None, settings)
    others = (_read_items(part, main.kind, main.place, settings) for _, part in sources.parts()[1:])
    parts = [part.texts for part in (main, *others)]
    content, given = replace(main, texts=np.concatenate(parts)), given_in(sources, map(len, parts))
    worth = max(float(np.mean([len(text) for text in main.texts])) / 8, 1.0)
    raw = Raw(
        content, np.ones(len(given), bool), given, worth=worth, ids=places_in(map(len, parts))
    )
    if main.kind != "running":
        return replace(raw, digests=views.digests(list(content.texts)))
    places = np.arange(len(given))
    groups = given * len(given) + _neighbours(len(main.texts), places)
    return replace(raw, groups=groups, times=places.astype(float))


def _read_items(
    source: Any, kind: corpus.Items | None, place: Place | None, settings: Settings
) -> Corpus:
    """The examples of a source. Its kind and the place of its texts are found, if not given."""
    path = as_path(source)
    if path is not None and (is_tree(path) or not has_columns(path, settings)):
        text = corpus.read_corpus(path, settings)
        kind = kind or ("tunes" if format_suffix(path) == ".abc" else corpus.kind_of(text))
        texts = corpus.items_of(text, kind) if text.strip() else []
    else:
        place = place or (Place() if is_text_list(source) else _place(source, settings))
        listed = [text for text in new_texts(source, place, settings, ()).texts if text.strip()]
        kind = kind or ("running" if len(listed) == 1 else "lines")
        texts = (
            list(joined_cells([pd.Series(listed)]))
            if kind == "lines"
            else corpus.items_of("\n\n".join(listed), kind)
        )
    if not texts:
        raise RungError(f"{path or 'The data'} holds no {'tunes' if kind == 'tunes' else 'text'}.")
    return Corpus(object_array(texts), kind, place or Place())


def _place(source: Any, settings: Settings) -> Place:
    table = read_table(source, settings)
    names = [name for name, column in table.columns.items() if column.type.kind == "text"]
    names = [settings.text_column] if settings.text_column else names or list(table.header)
    if len(names) != 1:
        raise RungError(
            f"Say which column of {table.source} holds the texts, with --set text_column=NAME."
        )
    return Place((names[0],), table.header)


def _neighbours(count: int, places: np.ndarray) -> np.ndarray:
    """A group for each passage, shared with its neighbours.

    A short text needs all the groups that it can get.
    """
    return places // int(np.clip(count // 200, 1, NEIGHBOURS))
