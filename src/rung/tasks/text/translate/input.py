"""The input of a seq2seq model: the tokens of the sources, and of their references."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rung.core.records import Finding, Role, Severity
from rung.data.input_spec import InputSpec
from rung.data.text.corpus import is_spaced
from rung.data.text.sequences import Tokenised
from rung.data.text.tokens import END, SPECIALS, UNKNOWN, Vocabulary, words_of
from rung.inputs.text import views
from rung.inputs.text.generators import context_of
from rung.inputs.text.pairs import Origin, ParallelCorpus, groups_of, read_labelled
from rung.inputs.text.pretrained_weights import load_embeddings
from rung.inputs.text.reading import new_texts
from rung.inputs.text.tokens import TokenInput
from rung.settings import Settings
from rung.settings.text import Unit
from rung.targets.texts import Outputs
from rung.task import Examples, Raw, State
from rung.tasks.text.translate.prompts import Prompting

MAX_TOKENS, MAX_PRETRAINED_TOKENS = 256, 512
_FEW_WORDS, _SHORT = 300, 40


@dataclass(frozen=True)
class PairsConfig:
    """Where the pairs are, and how each side is tokenised.

    A pretrained model has no ``target`` vocabulary beside that of the ``source``. ``typical`` is
    the mean tokens of each side. ``growth`` bounds an output by its input.
    """

    origin: Origin
    source: Vocabulary | Prompting
    target: Vocabulary | None
    longest: int
    typical: tuple[int, int] = (1, 1)
    growth: float = 1.0

    @property
    def prompting(self) -> Prompting | None:
        return self.source if isinstance(self.source, Prompting) else None

    @property
    def written(self) -> Vocabulary | Prompting:
        """The vocabulary of the outputs."""
        return self.target or self.source

    @property
    def longest_output(self) -> int:
        return min((self.prompting and self.prompting.longest_output) or self.longest, self.longest)


@dataclass(frozen=True, eq=False)
class EncodedPairs:
    """The tokens of the inputs and of their references.

    A reference ends with ``END``. Without references, the targets are empty.
    """

    texts: np.ndarray
    sources: Tokenised
    targets: Tokenised

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.stack([self.targets.lengths, self.sources.lengths])


@dataclass(frozen=True, eq=False)
class PairsInput(TokenInput[EncodedPairs]):
    """Texts to translate. A decoder also reads its reference, so both sides are tokenised here."""

    config: PairsConfig

    @classmethod
    def fit(
        cls,
        raw: Raw[ParallelCorpus],
        examples: Examples,
        train: np.ndarray,
        target: Outputs,
        settings: Settings,
    ) -> tuple[Self, Examples[EncodedPairs]]:
        assert examples.truth is not None
        texts, truth = raw.content.sources, examples.truth
        (prompting, notes), stored = Prompting.fit(raw, train, settings), None
        if prompting:
            sides = 1 if prompting.published.is_seq2seq else 2
            longest = context_of(prompting.published, settings, MAX_PRETRAINED_TOKENS, sides)
            config = PairsConfig(raw.content.origin, prompting, None, longest)
        else:
            unit = settings.tokens or ("words" if settings.embeddings else None)
            source = _fit_vocabulary(list(texts[train]), unit, settings)
            source, stored = load_embeddings(source, settings, widen=False)
            unit = settings.target_tokens or settings.tokens
            written = _fit_vocabulary(list(truth[train]), unit, settings)
            longest = settings.max_tokens or MAX_TOKENS
            config = PairsConfig(raw.content.origin, source, written, longest)
        examples = _encode(config, examples, texts, truth)
        outputs, inputs = examples.inputs.lengths[:, train]
        growth = round(float(1.2 * np.quantile(outputs / inputs, 0.999)), 2)
        config = replace(
            config, typical=(round(inputs.mean()), round(outputs.mean())), growth=growth
        )
        examples = examples.with_inputs(examples.inputs, *notes, *(stored.notes if stored else ()))
        return cls(settings, config, embeddings=stored), examples

    def read(
        self, source: Any, target: Outputs, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[EncodedPairs], np.ndarray | None]:
        config, settings = self.config, self.settings
        if not labelled:
            loaded = new_texts(source, config.origin.place, settings, keep)
            examples = Examples(None, loaded.ids, kept=loaded.kept, notes=loaded.notes)
            return _encode(config, examples, loaded.texts, [""] * len(loaded.ids)), None
        pairs = read_labelled(source, config.origin, settings)
        ids, groups = np.arange(len(pairs.sources)), groups_of([pairs], settings)
        examples = Examples(None, ids, groups=groups, notes=tuple(pairs.notes))
        references = np.where(pairs.usable, pairs.targets, "")
        return _encode(config, examples, pairs.sources, pairs.targets), references

    def state(self) -> State:
        return State.of(self.config)

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        return cls(settings, state.config(PairsConfig))

    def spec(self) -> InputSpec:
        return InputSpec.of_texts(self.config.origin.place.columns)

    def roles(self) -> tuple[Role, ...]:
        config = self.config
        name = (config.origin.files or config.origin.place.columns)[0]
        if prompting := config.prompting:
            after = f", after {prompting.prefix!r}" if prompting.prefix.strip() else ""
            return (Role(name, "text", f"read by {prompting.published.name}{after}"),)
        sides = config.source, config.written
        read, written = (f"{len(side) - len(SPECIALS):,} {side.unit}" for side in sides)
        return (Role(name, "text", f"from {read} to {written}"),)

    def inference_size(self, device: str) -> int:
        """With a pretrained model's vocabulary, the scores of the outputs take most memory."""
        read, written = self.config.typical
        share = min(read / written / 4, 1) if self.config.prompting else 1
        return max(round(share * super().inference_size(device)), 1)


def _fit_vocabulary(texts: list[str], unit: Unit | None, settings: Settings) -> Vocabulary:
    """Fit a vocabulary of words, characters or subwords on ``texts``.

    Words if a few make up everything, as phonemes do. Characters if texts are short.
    """
    words = Counter(word for text in texts for word in words_of(text))
    if unit is None and len(words) <= min(_FEW_WORDS, words.total() / 20) and is_spaced(texts):
        unit = "words" if not any(word.isdecimal() and word[1:] for word in words) else None
    if unit is None:
        unit = "characters" if np.mean([len(text) for text in texts]) < _SHORT else "subwords"
    most = int(np.clip(words.total() / 100, 500, 8_000)) if unit == "subwords" else 20_000
    least = 2 if unit == "words" and len(words) > _FEW_WORDS else 1
    blank = Vocabulary(unit, bool(settings.lowercase), "added")
    return blank.fitted(texts, settings.vocabulary or most, least)


def _encode(
    config: PairsConfig, examples: Examples, texts: np.ndarray, references: Any
) -> Examples[EncodedPairs]:
    prompting, longest = config.prompting, config.longest
    sources = config.source.encode([(prompting.prefix if prompting else "") + t for t in texts])
    targets = config.written.encode(list(references))
    notes = views.truncation_notes(sources.lengths, longest, "inputs")
    notes += views.unknown_text_notes(views.mostly_unknown(sources), "inputs")
    notes += views.truncation_notes(targets.lengths, longest, "outputs")
    if prompting:
        notes += _unwritable_notes(targets, prompting.published.name)
    sources, targets = sources.cut(longest), targets.cut(longest).framed(last=END)
    sources = prompting.framed(sources) if prompting else sources.framed(last=END)
    return examples.with_inputs(EncodedPairs(texts, sources, targets), *notes)


def _unwritable_notes(targets: Tokenised, model: str) -> list[Finding]:
    """A finding on the references that hold characters which the model's tokenizer lacks."""
    if not (count := len(np.unique(targets.owners[targets.ids == UNKNOWN]))):
        return []
    message = f"{count:,} of {len(targets):,} outputs have characters that {model} cannot write."
    severity: Severity = "warning" if count > 0.2 * len(targets) else "note"
    advice = "If they matter, choose a --model whose tokens are bytes, as BART's and GPT-2's are."
    return [Finding("input", severity, "characters", message, advice)]
