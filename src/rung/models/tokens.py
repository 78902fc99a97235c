"""The base of the models with a target for each token: taggers, translators and language models."""

from abc import abstractmethod
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from rung.data.splits import Split
from rung.inputs.text.tokens import TokenInput
from rung.models.planner import Planner
from rung.models.planning import SizeSchedule, sequence_schedule
from rung.settings import Recipe
from rung.task import Examples, Model, Plan, Target
from rung.training.jobs import Job, TrainContext
from rung.training.padding import pad_to_buckets
from rung.training.sequences import TokenBatch

TokenT = TypeVar("TokenT", bound=TokenInput)
TargetT = TypeVar("TargetT", bound=Target)


class TokenModel(Model[TokenT, TargetT]):
    """Networks on batches of tokens, which start from any stored word vectors."""

    @abstractmethod
    def sizes(self, examples: Examples, split: Split) -> SizeSchedule:
        """The sizes that the network comes in, and the hyperparameters of each."""

    @abstractmethod
    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        """``units`` as a batch on the device, padded to the longest of them."""

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        sizes = self.sizes(examples, split)
        if stored := self.input.embeddings:  # They settle the width of the embeddings.
            values = sizes.values
            sizes = replace(sizes, values=lambda *size: values(*size) | stored.values)
        planner = Planner(self, examples, split, seconds, train_context)
        return planner.plan(sequence_schedule(sizes, self.settings))

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network, stored = self.network(job.recipe), self.input.embeddings
        return stored.load_into(network) if stored else network

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        units: np.ndarray,
        generator: torch.Generator,
    ) -> TokenBatch:
        """For CUDA graphs, a batch has one of a few shapes."""
        batch = self.load(examples, "cpu", units)
        if device == "cpu":
            return batch
        return pad_to_buckets(batch, int(self.input.lengths(examples.inputs).max()))
