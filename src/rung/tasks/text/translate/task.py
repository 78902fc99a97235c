"""The task ``translate``: any text from another, decoded by beam search."""

import numpy as np

from rung.core.exhibits import TaskFigures
from rung.core.values import object_array
from rung.inputs.text.pairs import ParallelCorpus, read_pairs
from rung.inputs.text.tokens import SEQUENCE_SETTINGS, check_model, check_sequences
from rung.nets.text.seq2seq import TRANSLATORS
from rung.settings import Settings
from rung.targets.texts import Outputs
from rung.task import Ensemble, Examples, Extras, Raw, Sources, Task
from rung.task.settings_checks import DECODING
from rung.tasks.text import text_baselines
from rung.tasks.text.translate import exhibits
from rung.tasks.text.translate.input import PairsInput
from rung.tasks.text.translate.model import Seq2Seq

_NOUN = "translations"


def _read(sources: Sources, settings: Settings) -> Raw[ParallelCorpus]:
    check_sequences(settings, _NOUN)
    check_model(settings.model, TRANSLATORS)
    return read_pairs(sources, settings)


def _extras(model: Seq2Seq) -> Extras:
    config, settings = model.input.config, model.settings

    def baselines(examples: Examples, train: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        known, new = (list(examples.inputs.texts[part]) for part in (train, rows))
        nearest = examples.truth[train[text_baselines.nearest(known, new)]]
        return {"nearest-example": object_array({"text": text} for text in nearest)}

    def figures(
        ensemble: Ensemble, examples: Examples, rows: np.ndarray, outputs: np.ndarray
    ) -> TaskFigures:
        assert examples.truth is not None
        truth, sources = examples.truth[rows], examples.inputs.sources.taken(rows)
        metric, network = model.target.metric(settings.metric, truth), ensemble[0].network
        scores = exhibits.by_length(metric, truth, outputs, sources.lengths - 1, config.source.unit)
        maps = exhibits.attention(network, config.source, config.target, sources, outputs)
        lengths = examples.inputs.targets.lengths[rows]
        return TaskFigures(
            (*scores, *maps), exhibits.beam_finding(truth, outputs, lengths, settings)
        )

    return Extras(baselines=baselines, figures=figures)


TASK = Task(
    "translate",
    _NOUN,
    _read,
    PairsInput,
    Outputs,
    (Seq2Seq,),
    {*SEQUENCE_SETTINGS, *DECODING} - {"character_width"},
    {*DECODING},
    _extras,
)
