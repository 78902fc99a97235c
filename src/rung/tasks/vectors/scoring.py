"""A network's loss on a lesson: the sum, and the number of predictions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from rung.engine.kernels.rows import aligned
from rung.engine.words import word2vec
from rung.engine.words.word2vec import Lesson
from rung.nets.text.words import Embeddings
from rung.tasks.vectors.corpus import Passages
from rung.tasks.vectors.lessons import Teacher

Scorer = Callable[[Lesson], tuple[float, int]]


def scores_of(
    network: nn.Module, teacher: Teacher, passages: Passages, rows: np.ndarray, device: str = "cpu"
) -> list[tuple[float, int]]:
    score = scorer(network, teacher, device)
    return [score(teacher.examination(passages.known([row]))) for row in rows]


def scorer(network: nn.Module, teacher: Teacher, device: str = "cpu") -> Scorer:
    """word2vec's kernel scores two tables at a rate of zero, with the offsets as a column."""
    if not isinstance(network, Embeddings):
        return partial(_by_module, network, teacher, device)
    words, width = network.inputs.shape
    inputs, outputs = aligned(words, width + 1), aligned(words, width + 1)
    inputs[:, :width], inputs[:, width] = network.inputs.numpy(force=True), 1
    np.multiply(network.outputs.numpy(force=True), float(network.slope), outputs[:, :width])
    outputs[:, width] = network.offsets.numpy(force=True)
    cbow = network.model == "cbow"
    return lambda lesson: word2vec.descend(inputs, outputs, lesson, teacher.paths, cbow, (0.0, 0.0))


@torch.no_grad()
def _by_module(
    network: nn.Module, teacher: Teacher, device: str, lesson: Lesson
) -> tuple[float, int]:
    questions = teacher.questions(lesson)
    if not len(questions[0]):
        return 0.0, 0
    losses, counts = network(*(part.to(device) for part in questions))
    return float(losses.sum()), int(counts.sum())
