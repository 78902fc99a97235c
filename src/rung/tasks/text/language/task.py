"""The task ``language-model``: next-token prediction, and sampling of new text."""

import numpy as np
import torch

from rung.core.exhibits import Passages, TaskFigures
from rung.data.text.tokens import Vocabulary
from rung.inputs.text.tokens import SEQUENCE_SETTINGS, check_sequences
from rung.settings import Settings
from rung.settings.text import Sampling
from rung.targets.next_tokens import NextTokens, predictions_of
from rung.task import Ensemble, Examples, Extras, Raw, Sources, Task
from rung.tasks.text import text_baselines
from rung.tasks.text.language.input import Corpus, CorpusInput, read_corpus
from rung.tasks.text.language.model import CausalModel, FineTunedCausalModel
from rung.tasks.text.language.writing import TextSampler

_NOUN = "language models"
_UNUSED = {"target", "group", "drop", "target_tokens", "bidirectional", "character_width"}


def _read(sources: Sources, settings: Settings) -> Raw[Corpus]:
    check_sequences(settings, _NOUN)
    return read_corpus(sources, settings)


def _extras(model: CausalModel) -> Extras:
    config = model.input.config

    def baselines(examples: Examples, train: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        stream, prepared = examples.inputs, config.vocabulary.prepared
        known, new = ([prepared(text) for text in stream.texts[part]] for part in (train, rows))
        totals = text_baselines.character_ngram(known, new, not config.running)
        name = f"character {text_baselines.ORDER}-gram"
        predictions = {name: predictions_of(totals, stream.sizes[rows])}
        if isinstance(model, FineTunedCausalModel):
            predictions |= model.untuned_baseline(examples, rows)
        return predictions

    def generate(ensemble: Ensemble, sampling: Sampling, device: str) -> list[str]:
        sampling.allow(Sampling.model_fields.keys() - {"steps"}, _NOUN)
        return TextSampler(ensemble[0].network, config, device).texts(sampling)

    def figures(
        ensemble: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        kind, sampler = config.kind, TextSampler(ensemble[0].network, config, "cpu")
        count = {"running": 2, "lines": 30, "tunes": 10}[kind]
        passage = 300 if isinstance(config.vocabulary, Vocabulary) else 100
        length = passage if config.running else min(2 * config.longest, 1_000)
        generator = torch.Generator().manual_seed(model.settings.seed)
        samples = sampler.drawn(count, Sampling(length=length), generator)
        texts, hint = [text for text, _ in samples], "More with rung generate."
        if kind == "lines":
            duplicates = len(set(texts).intersection(examples.inputs.texts))
            hint = f"Your data already has {duplicates or 'none'} of these {count}. {hint}"
            texts = ["\n".join(texts[start : start + 10]) for start in range(0, count, 10)]
        if kind == "tunes":
            whole = sum(ended for _, ended in samples)
            hint = f"Of {count} tunes drawn, {whole} have a key, their parts and an end. {hint}"
        return TaskFigures((Passages("Written by the model", tuple(texts[:3]), hint),))

    return Extras(baselines=baselines, generate=generate, figures=figures)


TASK = Task(
    "language-model",
    _NOUN,
    _read,
    CorpusInput,
    NextTokens,
    (FineTunedCausalModel, CausalModel),
    {*SEQUENCE_SETTINGS, "pretrained", "adapter_rank"} - _UNUSED,
    extras=_extras,
)
