"""Which pretrained encoders a run on text may start from: by its settings, language and size."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import regex
from pydantic import TypeAdapter

from rung.core.errors import unknown
from rung.core.records import Finding
from rung.inputs.text.pretrained_weights import names_encoder
from rung.nets.bins import evenly_spaced
from rung.nets.default_model import fits_size_limit, from_scratch_note, load_default
from rung.nets.hub import below
from rung.nets.source import WEIGHTS, Source, Unavailable
from rung.nets.text.hub import HubText, PretrainedConfig
from rung.settings import Settings
from rung.task import PriorRun, settings_checks

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TOKEN_WORK = {MINILM: 1.1e7, E5: 2.2e7, MULTILINGUAL: 2.2e7}
"""The multiply-adds of one token."""
MAX_HUB_TOKENS = 256

_FEATURE_WORK, _FEATURE_WORK_A_SECOND = 3e13, 6e10
"""On two cores: what a default run may encode in about three minutes, and what a budget buys."""
_MIN_FOREIGN, _MOSTLY_FOREIGN = 0.15, 0.7
_LONG_WORD = regex.compile(r"\p{Latin}{4,}|[\p{L}--\p{Latin}]+", regex.V1)
_FOR_SCRATCH = tuple(name for name in settings_checks.TEXT if name != "max_tokens")


@dataclass(frozen=True, eq=False)
class LoadedEncoder:
    """An encoder with its pretrained weights. One that a run has stored has no ``source``."""

    published: PretrainedConfig
    network: HubText
    source: Source | None = None


def trains_from_scratch(settings: Settings, models: Sequence[str], own: Sequence[str] = ()) -> bool:
    """Whether the settings rule out an encoder. Settings that contradict each other are refused.

    They do so by one of the task's ``models``, by ``pretrained=false``, or by a setting that only
    those models have, among them the task's ``own``.
    """
    model, given = settings.model, settings.given()
    shaped = any(name in given for name in (*_FOR_SCRATCH, *own))
    if model in models or (model is None and not given.get("pretrained", not shaped)):
        what = "a text model that is trained from scratch"
        settings_checks.refuse(settings, settings_checks.TRANSFER, what)
        return True
    if model is not None and not names_encoder(model):
        raise unknown("model", model, [*models, MINILM])
    settings_checks.refuse(settings, _FOR_SCRATCH, "a pretrained encoder")
    return False


def load_encoders(
    settings: Settings,
    prior: PriorRun | None,
    part: str,
    defaults: Callable[[bool], Sequence[str]],
    cost: str,
    download: bool = True,
) -> tuple[list[LoadedEncoder], tuple[Finding, ...]]:
    """The encoders to choose from. With none, a note says what training from scratch ``cost``s.

    A run that is reopened has what it stored in ``part`` of its state. ``defaults`` names those to
    try where the settings name none, and is told whether it may download.
    """
    settled = prior is not None and prior.agrees(settings, "model", "pretrained")
    if prior and settled and "published" in prior.state.data[part]:
        return [_stored_encoder(prior, part)], ()
    download = download and prior is None
    if name := settings.pretrained if isinstance(settings.pretrained, str) else settings.model:
        return [_load(name, download)], ()

    asked = settings.changed(pretrained=True) if asks_for_encoder(settings) else settings

    def load_those_available() -> list[LoadedEncoder]:
        if not fits_size_limit(MINILM, asked):  # It is the smallest.
            return []
        names = [name for name in defaults(download) if fits_size_limit(name, asked)]
        if settled and names:  # The run stays as it is, and its finding says if that is for a lack.
            Source(names[0], download=False).find(WEIGHTS)
            return []
        encoders = [_load(name, download) for name in names[:1]]
        with suppress(Unavailable):
            encoders += (_load(name, download) for name in names[1:])
        return encoders

    encoders, notes = load_default(load_those_available, asked, cost)
    return encoders or [], (from_scratch_note(cost, settings),) if encoders == [] else notes


def asks_for_encoder(settings: Settings) -> bool:
    """Whether any setting is given that only a pretrained encoder has."""
    given = settings.given()
    return bool(settings.pretrained or "frozen" in given or settings.finetune_epochs)


def blends(settings: Settings, prior: PriorRun | None) -> bool:
    """Whether an encoder has a bag of n-grams beside it: unless ``--model`` names the one."""
    if prior and prior.agrees(settings, "model", "pretrained"):
        return prior.state.data.get("bag") is not None
    return settings.model is None


def _load(name: str, download: bool) -> LoadedEncoder:
    published = PretrainedConfig.of(name, download)
    source = Source(name, download=download, commit=published.revision)
    return LoadedEncoder(published, HubText(published).load_pretrained(download), source)


def _stored_encoder(prior: PriorRun, part: str) -> LoadedEncoder:
    state = prior.state
    published = TypeAdapter(PretrainedConfig).validate_python(state.data[part]["published"])
    network = HubText(published)
    if weights := below(state.tensors, "encoder.") or state.initial:
        network.load_state_dict(weights)
        return LoadedEncoder(published, network)
    return LoadedEncoder(published, network.load_pretrained(download=False))


def foreign_share(texts: Sequence[str], english: PretrainedConfig) -> float:
    """The share of texts in which most long words are no single token of an English vocabulary."""
    sample = (texts[row][:500] for row in np.arange(len(texts))[evenly_spaced(len(texts), 500)])
    foreign = [
        np.mean([not w.isascii() or len(ids) > 1 for w, ids in zip(words, cut, strict=True)]) > 0.5
        for words in map(_LONG_WORD.findall, sample)
        if (cut := english.encode(words))
    ]
    return float(np.mean(foreign)) if foreign else 0.0


def is_english(texts: Sequence[str], download: bool) -> bool:
    """Whether all but a few of ``texts`` are in English."""
    return foreign_share(texts, PretrainedConfig.of(MINILM, download)) < _MIN_FOREIGN


def token_count(texts: Sequence[str]) -> float:
    """About how many tokens an encoder reads of all ``texts``."""
    sizes = (len(text[: 4 * MAX_HUB_TOKENS].encode(errors="replace")) for text in texts)
    return sum(min(size / 4 + 2, MAX_HUB_TOKENS) for size in sizes)


def sentence_encoders(
    train: Sequence[str], tokens: float, settings: Settings, download: bool
) -> list[str]:
    """The default encoders for the language of ``train`` that can afford to read ``tokens``.

    MiniLM tells topics and intents apart, and e5 tone and sentiment. Jargon looks foreign too, so
    a mixture keeps an English encoder beside the multilingual one.
    """
    work = _FEATURE_WORK_A_SECOND * settings.budget if settings.budget else _FEATURE_WORK
    paid = work * (settings.compute or 1) / tokens
    if min(TOKEN_WORK.values()) > paid and not asks_for_encoder(settings):
        return []
    foreign = foreign_share(train, PretrainedConfig.of(MINILM, download))
    names = [MINILM if foreign < _MIN_FOREIGN else MULTILINGUAL]
    names += [E5] if foreign < _MOSTLY_FOREIGN else []
    affordable = [name for name in names if TOKEN_WORK[name] <= paid]
    return affordable or (names[:1] if asks_for_encoder(settings) else [])
