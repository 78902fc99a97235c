"""The base of the tasks on text: length-bucketed batches, pretrained embeddings and checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.core.errors import RungError, unknown
from rung.core.records import Shown
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.inputs.text import views
from rung.inputs.text.pretrained_weights import PretrainedEmbeddings
from rung.models import planning
from rung.nets.own import OWN
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Plan, loop_trainer, settings_checks
from rung.task.model import subsample_dev
from rung.training.batches import Batches, BucketedBatches, by_length
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.memory import reuse_freed_memory
from rung.training.padding import pad_to_buckets

TOKENS_AT_ONCE = 4096
_NOT_FOR_TOKENS = ("mixup", "input_noise", "adversarial", "work")
_NOT_FOR_SEQUENCES = ("weight", "time", "class_weight", "positive", "weight_noise")
_ONLY_FOR_BAGS = ("word_ngrams", "character_ngrams")


class OnText(ABC):
    """The base of the tasks whose input is tokens.

    A batch is made of *units*: examples, or pieces of those that are too long.
    """

    even = True
    """Whether batches are alike in tokens, as a loss for each token needs, or else in examples."""

    start: PretrainedEmbeddings | None

    @abstractmethod
    def load(self, examples: Examples, device: str, units: np.ndarray) -> Any: ...

    @abstractmethod
    def network(self, recipe: Recipe) -> nn.Module: ...

    @abstractmethod
    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module: ...

    def input_spec(self) -> InputSpec:
        return InputSpec("text")

    def texts(self, examples: Examples) -> np.ndarray:
        return examples.inputs.texts

    def lengths(self, examples: Examples) -> np.ndarray:
        """Each unit's length in tokens, as ``[sequences, units]``."""
        return examples.inputs.lengths

    def units(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return rows

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        return self.with_embeddings(self.network(job.recipe))

    def with_embeddings(self, network: nn.Module) -> nn.Module:
        """``network``, with any pretrained word vectors loaded into it."""
        return self.start.load_into(network) if self.start else network

    def planned(
        self,
        schedule: planning.SizeSchedule,
        examples: Examples,
        split: Split,
        seconds: float | None,
        train_context: TrainContext,
    ) -> Plan:
        """The plan for ``schedule``.

        Stored word vectors settle the width of the embeddings.
        """
        if self.start:
            values_of, stored = schedule.values, self.start.values
            schedule = replace(
                schedule, values=lambda shape, epochs: values_of(shape, epochs) | stored
            )
        return planning.plan(self, schedule, examples, split, seconds, train_context)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Any:
        return self.load(examples, device, self.units(examples, rows))

    def loader(self, examples: Examples, device: str) -> Callable[[np.ndarray], Any]:
        """From units to a batch for the loop. For CUDA graphs it has one of a few shapes."""
        load, longest = partial(self.load, examples, "cpu"), int(self.lengths(examples).max())
        if device == "cpu":
            return load
        return lambda units: pad_to_buckets(load(units), longest)

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        load = self.loader(examples, device)
        return BucketedBatches(
            self.units(examples, job.rows),
            job.recipe.batch_size,
            job.seed,
            lambda units, generator: load(units),
            self.lengths(examples),
            self.even,
        )

    def grouped(self, examples: Examples, units: np.ndarray, device: str) -> Iterator[np.ndarray]:
        """Positions in ``units``, in batches of like length."""
        most = TOKENS_AT_ONCE * (1 if device == "cpu" else 2)
        return by_length(self.lengths(examples)[:, units].max(axis=0), most)

    def dev_batches(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        units = self.units(examples, rows)
        groups = self.grouped(examples, units, device)
        return map(self.loader(examples, device), (units[places] for places in groups))

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        reuse_freed_memory()
        return loop_trainer(self, examples, train_context, subsample_dev(jobs))

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        raise RungError("Tokens cannot be moved a little, so text has no adversarial score.")

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return views.properties(list(self.texts(examples)[rows]))

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return views.text_embeddings(list(self.texts(examples)[rows]))

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return views.text_previews(list(self.texts(examples)[rows]))

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        batch = self.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch


def check_tokens(settings: Settings, what: str) -> None:
    """Refuse what no network on tokens can do."""
    settings_checks.refuse(settings, _NOT_FOR_TOKENS, what)
    if settings.norm != "none":
        raise RungError(f"The setting norm has no effect on {what}. Leave it out.")
    if settings.model == OWN:
        raise RungError(
            "A module of your own cannot know rung's tokens. Give it a torch Dataset of your own "
            "tokens, or choose one of rung's models."
        )


def check_sequences(settings: Settings, what: str, allowed: Sequence[str]) -> None:
    """Refuse what a task with sequence outputs cannot do. ``allowed`` are its own settings."""
    settings_checks.refuse_others(settings, what, (*settings_checks.TEXT, *allowed))
    check_tokens(settings, what)
    settings_checks.refuse(
        settings, (*_NOT_FOR_SEQUENCES, *_ONLY_FOR_BAGS, "kernels", "folds"), what
    )
    if settings.loss not in ("auto", "cross_entropy"):
        raise RungError(f"The loss for {what} is cross-entropy, so it cannot be {settings.loss}.")
    if (settings.ensemble or 1) > 1:
        raise RungError(f"Sequences cannot be averaged, so {what} have no ensemble. Leave it out.")


def check_model(name: str | None, known: Sequence[str]) -> None:
    """Refuse a model that is not among the ``known``."""
    if name is not None and name not in known:
        raise unknown("model", name, known)
