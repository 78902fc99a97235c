"""The task ``text``: classes or numbers from whole texts."""

from dataclasses import replace
from functools import partial

import numpy as np

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.inputs.text import encoders, views
from rung.inputs.text.labelled_texts import read_training, unread_column_notes
from rung.inputs.text.tokens import check_tokens
from rung.inputs.text.whole import TextInput, Texts
from rung.models import dense
from rung.models.supervised import Supervised
from rung.models.text import BagOfNgrams, Blend, SequenceClassifier, TextTransfer, tunes
from rung.nets.default_model import from_scratch_note
from rung.settings import Settings
from rung.settings.text import BAG, TEXT_MODELS
from rung.targets.labels import Targets, raw_examples
from rung.task import Examples, Extras, Raw, Sources, Task
from rung.task import settings_checks as groups
from rung.tasks.text import text_baselines

_MAX_TEXTS_FOR_FOLDS = 20_000
_SCRATCH_COST = (
    "On public sets of up to 10,000 English texts, a pretrained encoder makes a quarter to a half "
    "fewer errors, and only it can compare two columns of text."
)


def read_texts(sources: Sources, settings: Settings) -> Raw[Texts]:
    """Read the texts and the labels of all sources."""
    check_tokens(settings, "text")
    scratch = encoders.trains_from_scratch(settings, TEXT_MODELS)
    parts, layout, typed = read_training(sources, settings)
    given = np.repeat([part.given for part in parts], [len(part.ids) for part in parts])
    tables, ids = [part.table for part in parts], np.concatenate([part.ids for part in parts])
    texts = np.concatenate([part.texts for part in parts])
    if not any(texts):
        raise RungError(f"Every text in {tables[0].source} is empty.")
    raw = raw_examples(Texts(texts, layout), tables, layout.targets, given, typed, ids)
    loaded: list[encoders.LoadedEncoder] = []
    notes: tuple[Finding, ...] = (from_scratch_note(_SCRATCH_COST, settings),)
    if not scratch:
        tokens, prior = encoders.token_count(list(texts)), sources.prior
        defaults = partial(encoders.sentence_encoders, list(parts[0].texts), tokens, settings)
        loaded, notes = encoders.load_encoders(settings, prior, "form", defaults, _SCRATCH_COST)
    blended = encoders.blends(settings, sources.prior)
    quick = not tunes(settings, texts, blended) if loaded else settings.model in (None, BAG)
    return replace(
        raw,
        content=Texts(texts, layout, loaded, blended),
        digests=views.digests(list(texts)),
        folds=dense.FOLDS if quick and len(parts[0].ids) <= _MAX_TEXTS_FOR_FOLDS else 0,
        notes=(*raw.notes, *unread_column_notes(parts[0].table, layout), *notes),
        inferred={"type": typed.type},
    )


def _extras(model: Supervised[TextInput]) -> Extras:
    def baselines(examples: Examples, train: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        known, new = (list(examples.inputs.texts[part]) for part in (train, rows))
        truth, heads = examples.truth[train], model.target.heads
        return {"TF-IDF": text_baselines.linear(known, truth, heads, new)}

    return Extras(baselines=baselines)


TASK = Task(
    "text",
    "text",
    read_texts,
    TextInput,
    Targets,
    (Blend, TextTransfer, BagOfNgrams, SequenceClassifier),
    {*groups.SUPERVISED, *groups.TEXT, *groups.TRANSFER} - {"target_tokens", "character_width"},
    extras=_extras,
)
