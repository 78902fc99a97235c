"""The loss of word vectors on a sampled batch: the sum, and the number of predictions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from rung.engine.kernels.rows import aligned
from rung.engine.words import word2vec
from rung.engine.words.word2vec import SampledBatch
from rung.nets.text.words import Embeddings
from rung.tasks.vectors.corpus import Passages
from rung.tasks.vectors.negative_sampling import NegativeSampler

Scorer = Callable[[SampledBatch], tuple[float, int]]


def scores_of(
    network: nn.Module,
    sampler: NegativeSampler,
    passages: Passages,
    rows: np.ndarray,
    device: str = "cpu",
) -> list[tuple[float, int]]:
    """The summed loss and the number of predictions of each passage in ``rows``."""
    score = scorer(network, sampler, device)
    return [score(sampler.examination(passages.known([row]))) for row in rows]


def scorer(network: nn.Module, sampler: NegativeSampler, device: str = "cpu") -> Scorer:
    """A function that scores a sampled batch with ``network``.

    word2vec's kernel scores two tables at a rate of zero, with the offsets as a column.
    """
    if not isinstance(network, Embeddings):
        return partial(_by_module, network, sampler, device)
    words, width = network.inputs.shape
    inputs, outputs = aligned(words, width + 1), aligned(words, width + 1)
    inputs[:, :width], inputs[:, width] = network.inputs.numpy(force=True), 1
    np.multiply(network.outputs.numpy(force=True), float(network.slope), outputs[:, :width])
    outputs[:, width] = network.offsets.numpy(force=True)
    cbow = network.model == "cbow"
    return lambda sampled: word2vec.train_batch(
        inputs, outputs, sampled, sampler.paths, cbow, (0.0, 0.0)
    )


@torch.no_grad()
def _by_module(
    network: nn.Module, sampler: NegativeSampler, device: str, sampled: SampledBatch
) -> tuple[float, int]:
    questions = sampler.questions(sampled)
    if not len(questions[0]):
        return 0.0, 0
    losses, counts = network(*(part.to(device) for part in questions))
    return float(losses.sum()), int(counts.sum())
