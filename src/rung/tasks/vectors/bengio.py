"""Batches for Bengio's language model, read from the corpus as they are needed."""

import math

import numpy as np
from torch import Tensor

from rung.engine.words.scanning import BREAK
from rung.tasks.vectors.corpus import UNKNOWN, Passages
from rung.tasks.vectors.negative_sampling import NegativeSampler
from rung.training.batches import WHOLE, Part
from rung.training.jobs import Job

STRETCH = 32


class Stretches:
    """The training batches of Bengio's model.

    A batch is about ``batch_size`` words, in short stretches from random places.
    """

    def __init__(self, passages: Passages, sampler: NegativeSampler, job: Job, device: str) -> None:
        self.passages, self.sampler, self.job, self.device = passages, sampler, job, device
        self.counts = -(-passages.lengths[job.rows] // STRETCH)
        total = int(passages.lengths[job.rows].sum())
        self.steps_per_epoch = math.ceil(total / (job.recipe.batch_size or total))

    def parts(self, step: int) -> int:
        return math.ceil(self.counts.sum() / self.steps_per_epoch)

    def __call__(self, step: int, part: Part = WHOLE) -> tuple[Tensor, ...]:
        rng, passages, ends = (
            np.random.default_rng([self.job.seed, step]),
            self.passages,
            np.cumsum(self.counts),
        )
        stretches, asked = [], []
        for drawn in rng.integers(ends[-1], size=math.ceil(ends[-1] / self.steps_per_epoch)):
            place = np.searchsorted(ends, drawn, side="right")
            first, last = passages.spans[self.job.rows[place]].tolist()
            start = first + STRETCH * int(drawn - ends[place] + self.counts[place])
            before = max(start - 2 * self.sampler.window, first)
            ids = passages.corpus.ids.read(before, min(start + STRETCH, last))
            stretches.append(np.append(passages.numbers[ids], np.int32(BREAK)))
            asked.append(np.arange(before, before + len(ids) + 1) >= start)
        words, wanted = np.concatenate(stretches), np.concatenate(asked)
        questions = self.sampler.questions(self.sampler.sampled(words[words != UNKNOWN], rng))
        return tuple(part.of(tensor[wanted[words >= 0]]).to(self.device) for tensor in questions)
