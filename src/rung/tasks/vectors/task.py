"""The task ``vectors``: word embeddings from a corpus."""

import numpy as np

from rung.core.errors import RungError
from rung.data.text.files import as_path
from rung.inputs.parts import given_in, places_in
from rung.settings import Settings
from rung.targets.vectors import VectorTarget
from rung.task import Raw, Sources, Task, settings_checks
from rung.tasks.vectors.corpus import Corpus
from rung.tasks.vectors.input import CorpusInput, CorpusParts
from rung.tasks.vectors.models import WordVectors, check


def read_corpus(sources: Sources, settings: Settings) -> Raw[CorpusParts]:
    """Scan the sources into passages of numbered words."""
    check(settings)
    corpus = Corpus(settings)
    parts = [corpus.add_passages(source) for _, source in sources.parts()]
    if len(parts[0]) < 3:
        raise RungError(f"{as_path(sources.data) or 'The data'} has too little text to split.")
    given, spans = given_in(sources, map(len, parts)), np.concatenate(parts)
    return Raw(
        CorpusParts(corpus, spans),
        np.ones(len(given), bool),
        given,
        digests=corpus.digests(spans),
        worth=max(float(np.diff(parts[0]).mean()), 1.0),
        ids=places_in(map(len, parts)),
    )


TASK = Task(
    "vectors",
    "a corpus",
    read_corpus,
    CorpusInput,
    VectorTarget,
    (WordVectors,),
    {*settings_checks.VECTORS, "embedding", "vocabulary", "lowercase"},
)
