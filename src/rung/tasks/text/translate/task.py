"""The task ``translate``: any text from another, decoded by beam search."""

import numpy as np

from rung.core.exhibits import TaskFigures
from rung.core.values import object_array
from rung.data.text.tokens import Vocabulary
from rung.inputs.text.generators import PRETRAINED_SETTINGS
from rung.inputs.text.pairs import ParallelCorpus, read_pairs
from rung.inputs.text.tokens import SEQUENCE_SETTINGS, check_sequences
from rung.settings import Settings
from rung.targets.texts import Outputs, purpose_of
from rung.task import Ensemble, Examples, Extras, Raw, Sources, Task
from rung.task.settings_checks import DECODING
from rung.tasks.text import text_baselines
from rung.tasks.text.translate import exhibits
from rung.tasks.text.translate.input import PairsInput
from rung.tasks.text.translate.model import FineTunedSeq2Seq, Seq2Seq
from rung.tasks.text.translate.sentence_rules import best_sentence_rule

_NOUN, _UNTUNED_ROWS = "translations", 200


def _read(sources: Sources, settings: Settings) -> Raw[ParallelCorpus]:
    check_sequences(settings, _NOUN)
    return read_pairs(sources, settings)


def _extras(model: Seq2Seq) -> Extras:
    config, settings = model.input.config, model.settings

    def baselines(examples: Examples, train: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        known, new = (list(examples.inputs.texts[part]) for part in (train, rows))
        references = examples.truth[train]
        texts = {"nearest-example": list(references[text_baselines.nearest(known, new)])}
        if (purpose := purpose_of(known, list(references))) == "summary":
            name, rule = best_sentence_rule(known, list(references))
            texts[name] = list(map(rule, new))
        elif purpose == "rewrite":
            texts["unchanged input"] = new
        outputs = {name: object_array({"text": text} for text in texts[name]) for name in texts}
        if isinstance(model, FineTunedSeq2Seq):
            outputs |= model.untuned_baseline(examples, rows)
        return outputs

    def figures(
        ensemble: Ensemble, examples: Examples, rows: np.ndarray, outputs: np.ndarray
    ) -> TaskFigures:
        assert examples.truth is not None
        truth, sources = examples.truth[rows], examples.inputs.sources.taken(rows)
        metric, network = model.target.metric(settings.metric, truth), ensemble[0].network
        scores = exhibits.by_length(metric, truth, outputs, sources.lengths - 1, config.source.unit)
        maps = []
        if isinstance(config.source, Vocabulary) and config.target:
            maps = exhibits.attention(network, config.source, config.target, sources, outputs)
        lengths = examples.inputs.targets.lengths[rows]
        return TaskFigures(
            (*scores, *maps), exhibits.beam_finding(truth, outputs, lengths, model.decoding)
        )

    return Extras(
        baselines=baselines,
        baseline_rows=_UNTUNED_ROWS if config.prompting else None,
        figures=figures,
        generate=model.generate,
        generates_answers=True,
    )


TASK = Task(
    "translate",
    _NOUN,
    _read,
    PairsInput,
    Outputs,
    (FineTunedSeq2Seq, Seq2Seq),
    {*SEQUENCE_SETTINGS, *DECODING, *PRETRAINED_SETTINGS} - {"character_width"},
    {*DECODING, "no_repeat_ngram"},
    _extras,
)
