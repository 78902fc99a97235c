"""How a pretrained model is asked to translate, summarise or rewrite."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import regex

from rung.core.records import Finding
from rung.data.text.sequences import Tokenised
from rung.data.text.tokens import UNKNOWN
from rung.inputs.text.generators import HubVocabulary, choose_generator
from rung.inputs.text.pairs import Origin, ParallelCorpus
from rung.nets.decoders import OFFSET, SpecialTokens
from rung.nets.default_model import FROM_SCRATCH
from rung.nets.text.generators import GeneratorConfig
from rung.nets.text.seq2seq import TRANSLATORS
from rung.settings import Settings
from rung.targets.texts import purpose_of
from rung.task import Raw

SUMMARISER, REWRITER = "google-t5/t5-small", "google/flan-t5-small"
_COST = (
    "A model has to know the language before it can summarise or rewrite, and with fewer than some "
    "100,000 examples it will do worse than copying from the input."
)
_MAX_UNKNOWN_SHARE, _MAX_MISSPELT_SHARE = 0.05, 0.03
_WORD = regex.compile(r"\p{L}{2,}")
"""A letter on its own is a symbol, such as a Greek one in an English abstract."""


@dataclass(frozen=True)
class Prompting(HubVocabulary):
    """A pretrained model's vocabulary, with how it is asked for this task.

    ``task`` names one in the model's config. ``prefix`` goes before each input. A causal model also
    needs a ``separator`` between input and output. A summary has at most ``longest_output`` tokens,
    however long its input is.
    """

    task: str | None
    prefix: str
    separator: str
    longest_output: int | None

    @classmethod
    def fit(
        cls, raw: Raw[ParallelCorpus], train: np.ndarray, settings: Settings
    ) -> tuple[Self | None, tuple[Finding, ...]]:
        """The pretrained model that the settings or the pairs call for, if any, with notes."""
        texts, outputs = list(raw.content.sources[train]), list(raw.content.targets[train])
        purpose = purpose_of(texts, outputs)
        summarises = purpose == "summary"
        default, cost = SUMMARISER if summarises else REWRITER, _COST if purpose else None
        check = partial(_unreadable, texts[:500], outputs[:500])
        published, notes = choose_generator(
            settings, raw.prior, "source", TRANSLATORS, default, cost, check
        )
        if published is None:
            return None, notes
        task = "summarization" if summarises else _translation_task(published, raw.content.origin)
        prefix = settings.prefix
        if prefix is None:
            prefix = published.option("prefix", task) or ""
        separator = "" if published.is_seq2seq else "\nTL;DR:\n" if summarises else "\n\n"
        longest = None
        if summarises:
            lengths = HubVocabulary(published, published.ends).encode(outputs).lengths
            longest = round(1.2 * np.quantile(lengths, 0.999)) + 5
        return cls(published, published.ends, task, prefix, separator, longest), notes

    @property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens before an input and after it, in rung's numbers."""
        published = self.published
        around = published.around if published.is_seq2seq else ((published.start,), ())
        first, last = ([token + OFFSET for token in tokens] for tokens in around)
        return first, last

    @property
    def special_tokens(self) -> SpecialTokens:
        published = self.published
        if published.is_seq2seq:
            return published.special_tokens(published.decoder_prefix, self.ends)
        return published.special_tokens((*published.own_numbers([self.separator])[0],), self.ends)

    def framed(self, inputs: Tokenised) -> Tokenised:
        first, last = self.frame
        return Tokenised.of([*first, *inputs[row], *last] for row in range(len(inputs)))


def _translation_task(published: GeneratorConfig, origin: Origin) -> str | None:
    """The model's task for the languages that the files or the columns are named after."""
    names = origin.files or (origin.place.columns[0], origin.target)
    source, target = (Counter(regex.findall(r"\p{L}+", name.lower())) for name in names)
    for task, options in published.tasks.items():
        codes = regex.fullmatch(r"translation_(\w+)_to_(\w+)", task)
        spelled = regex.search(r"(\w+) to (\w+)", str(options.get("prefix")).lower()) or codes
        if (
            codes
            and spelled
            and all(
                codes[side] in own or spelled[side] in own
                for side, own in ((1, source - target), (2, target - source))
            )
        ):
            return task
    return None


def _misspelt_share(outputs: list[str], vocabulary: HubVocabulary) -> float:
    """The share of ``outputs`` with a word that has a letter which the model cannot write."""
    words = [" ".join(w for w in _WORD.findall(text) if not w.isascii()) for text in outputs]
    tokens = vocabulary.encode(words)
    return float(np.mean([UNKNOWN in tokens[row] for row in range(len(words))]))


def _unreadable(texts: list[str], outputs: list[str], published: GeneratorConfig) -> Finding | None:
    """A finding if the model's tokenizer cannot spell these texts and their outputs."""
    vocabulary = HubVocabulary(published, published.ends)
    ids = vocabulary.encode(texts + outputs).ids
    if (share := np.count_nonzero(ids == UNKNOWN) / len(ids)) > _MAX_UNKNOWN_SHARE:
        lack = f"{share:.0%} of the tokens of these texts"
    elif (misspelt := _misspelt_share(outputs, vocabulary)) > _MAX_MISSPELT_SHARE:
        lack = f"letters that {misspelt:.0%} of the outputs need"
    else:
        return None
    message = (
        f"The default pretrained model, {published.name}, lacks {lack}, so this run trains from "
        f"scratch. {_COST}"
    )
    advice = "Name a model that knows their language, with --model NAME"
    return Finding(FROM_SCRATCH, "warning", "model", message, advice)
