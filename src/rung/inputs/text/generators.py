"""Which pretrained generator a run starts from, and that model's tokens as a vocabulary."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import TypeAdapter

from rung.core.errors import RungError, unknown
from rung.core.graphs import Processing
from rung.core.records import Finding
from rung.data.text.sequences import Tokenised
from rung.inputs.text.pretrained_weights import names_encoder
from rung.nets.decoders import OFFSET
from rung.nets.default_model import fits_size_limit, from_scratch_note, load_default
from rung.nets.text.generators import GeneratorConfig
from rung.settings import Settings
from rung.settings.text import Generators, Unit
from rung.task import PriorRun, settings_checks

PRETRAINED_SETTINGS = ("pretrained", *Generators.model_fields)
_FROM_SCRATCH = ("hidden", *(name for name in settings_checks.TEXT if name != "max_tokens"))


@dataclass(frozen=True)
class HubVocabulary:
    """A pretrained generator's tokenizer, with the methods of ``Vocabulary``.

    ``ends`` are the model's own numbers of the tokens that read as ``END``.
    """

    unit: ClassVar[Unit] = "subwords"

    published: GeneratorConfig
    ends: tuple[int, ...]

    def __len__(self) -> int:
        return self.published.tokens

    def prepared(self, text: str) -> str:
        return text.encode(errors="replace").decode()  # Half a surrogate pair has no bytes.

    def encode(self, texts: Sequence[str]) -> Tokenised:
        own = Tokenised.of(self.published.own_numbers([self.prepared(text) for text in texts]))
        ids = own.ids + OFFSET
        for token, number in self.published.renumbering(self.ends).items():
            ids[own.ids == token] = number
        return Tokenised(ids, own.starts)

    def decode(self, ids: Iterable[int]) -> str:
        return self.published.decode([int(number) - OFFSET for number in ids if number >= OFFSET])

    def export_steps(self) -> tuple[Processing, Processing]:
        """How a program without rung gets from text to the graphs' numbers, and back."""
        encoding = (
            "To encode, use `tokenizer.json` with Hugging Face's tokenizers: with no padding, "
            "truncation or added special tokens, and with `encode_special_tokens` on. Add "
            f"{OFFSET} to each number, except that those in `renumbered` become what it says."
        )
        decoding = (
            f"To get text, leave out the numbers below {OFFSET}. Take {OFFSET} off the others, and "
            "decode them with `tokenizer.json`."
        )
        renumbered = {str(k): number for k, number in self.published.renumbering(self.ends).items()}
        files = {"tokenizer.json": self.published.tokenizer}
        facts = {"renumbered": renumbered}
        return Processing((encoding,), facts=facts, files=files), Processing(after=(decoding,))


def choose_generator(
    settings: Settings,
    prior: PriorRun | None,
    key: str,
    models: Sequence[str],
    default: str,
    cost: str | None = None,
    check: Callable[[GeneratorConfig], Finding | None] = lambda published: None,
) -> tuple[GeneratorConfig | None, tuple[Finding, ...]]:
    """The generator to start from, or None for one of the task's own ``models``, with any note.

    ``default`` is taken for ``pretrained=true``. Where there is a ``cost`` of training from
    scratch, it is also taken unasked, unless ``check`` has a finding against it. A run that is
    opened again keeps its choice, which its state has under ``key``.
    """
    model, asked = settings.model, settings.given().get("pretrained")
    if model is not None and model not in models and not names_encoder(model):
        raise unknown("model", model, [*models, default])
    if model is not None and asked is not None and bool(asked) == (model in models):
        raise RungError(f"--model {model} and pretrained={str(asked).lower()} disagree. Give one.")
    name = asked if isinstance(asked, str) else model or (default if asked else None)
    is_own = name in models or any(settings.given().get(setting) for setting in _FROM_SCRATCH)
    published, notes = None, tuple[Finding, ...]()
    if prior is not None and prior.agrees(settings, "model", "pretrained", *_FROM_SCRATCH):
        stored = prior.state.data[key].get("published")
        published = stored and TypeAdapter(GeneratorConfig).validate_python(stored)
    elif name is not None and name not in models:
        published = GeneratorConfig.of(name, download=prior is None)
    elif cost and (is_own or not fits_size_limit(default, settings)):
        notes = (from_scratch_note(cost, settings),)
    elif cost:
        published, notes = load_default(lambda: GeneratorConfig.of(default), settings, cost)
        if published and (objection := check(published)):
            published, notes = None, (objection,)
    if published:
        settings_checks.refuse(settings, _FROM_SCRATCH, "a pretrained model")
    else:
        settings_checks.refuse(settings, Generators.model_fields, "a model trained from scratch")
    return published, notes


def context_of(published: GeneratorConfig, settings: Settings, usual: int, texts: int = 1) -> int:
    """The most tokens in each of so many ``texts`` that the model reads at once."""
    most = (published.positions or 10**9) // texts - 8  # Special tokens take places too.
    if (settings.max_tokens or 0) > most:
        raise RungError(
            f"{published.name} reads too few tokens: max_tokens can be {most:,} at most."
        )
    return settings.max_tokens or min(usual, most)
