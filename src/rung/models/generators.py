"""Fine-tuning a pretrained generator: its upper layers, or low-rank adapters if it is large."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from rung.core.errors import RungError
from rung.data.splits import Split
from rung.models import budgets
from rung.models.planner import Planner, Schedule, Shape
from rung.models.tokens import TargetT, TokenModel, TokenT
from rung.nets.adapters import add_adapters, merge_adapters
from rung.nets.bins import evenly_spaced
from rung.nets.decoders import HubDecoder
from rung.nets.hub import Blueprint
from rung.nets.source import Unavailable
from rung.nets.text.generators import GeneratorConfig
from rung.settings import Recipe
from rung.task import Examples, Plan, ProbeBudget
from rung.training.devices import resolve_device
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.rng import seeded
from rung.training.sequences import NextTokenLoss

WORK = 5 * budgets.WORK
"""A default run: about one epoch of T5-small on 2,000 abstracts."""
MIN_STEPS, MAX_EPOCHS, SCORED_ROWS = 100, 5, 128
MAX_WEIGHTS_WITHOUT_ADAPTERS, ADAPTER_RANK = 300e6, 16
"""A weight that trains takes 20 bytes, with its gradient, Adam's moments and the best copy."""
_LAYER = re.compile(r"\.(\d+)\.")


class FineTuned(TokenModel[TokenT, TargetT]):
    """A task's model on a pretrained generator. It goes before the task's own among the bases."""

    @property
    @abstractmethod
    def published(self) -> GeneratorConfig: ...

    @abstractmethod
    def wrap(self, blueprint: Blueprint) -> HubDecoder:
        """The model behind the task's interface, with fresh weights."""

    @abstractmethod
    def epoch(self, examples: Examples, split: Split) -> tuple[int, int, float]:
        """An epoch's items, a batch's, and the time to score one as a share of that to train."""

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        items, batch, scoring_share = self.epoch(examples, split)
        # T5's weights are far larger than others', and so are the steps that suit them.
        rate = 5e-4 if "t5" in self.published.config["model_type"] else 1e-4
        values: dict[str, Any] = {
            "model": self.published.name,
            "batch_size": budgets.batch_size(items, 2 ** int(math.log2(np.clip(batch, 2, 64)))),
            "learning_rate": 2 * rate if self._adapter_rank() else rate,
            "weight_decay": 0.0,
            "clip_norm": 1.0,
            "beta2": 0.98,
        }

        def recipe(shape: Shape, epochs: float) -> Recipe:
            dropout = {"dropout": 0.0 if epochs < 2 else 0.1}
            return budgets.recipe_of(values | dropout, self.settings.fixed())

        schedule = Schedule(
            recipe,
            work=WORK,
            items=items,
            scoring_share=scoring_share,
            min_epochs=0,
            min_steps=MIN_STEPS,
            max_epochs=MAX_EPOCHS,
            epoch_limit=MAX_EPOCHS,
            max_timed_epochs=2 * MAX_EPOCHS,
            whole_epochs=False,
            probing=ProbeBudget(inspects=False),
        )
        plan = Planner(self, examples, split, seconds, train_context).plan(schedule)
        return replace(plan, train_sample=SCORED_ROWS)

    def network(self, recipe: Recipe) -> nn.Module:
        if isinstance(recipe.dropout, tuple):
            raise RungError("A pretrained model takes one dropout for all of its layers.")
        return self.wrap(self.published.blueprint(recipe.dropout))

    def untuned(self, recipe: Recipe | None = None) -> nn.Module:
        """The network with its published weights."""
        network = cast(HubDecoder, self.network(recipe or Recipe()))
        self.published.load_into(network)
        return network

    def untuned_baseline(self, examples: Examples, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The published model's predictions, unless its weights have left the local cache."""
        try:
            network = self.untuned()
        except Unavailable:
            return {}
        device = resolve_device(self.settings.device)
        (predictions,) = self.predict([network], replace(examples, truth=None), rows, device)
        return {f"untuned {self.published.name}": predictions}

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        return self.untuned(job.recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        """This also settles what trains, so a network that is trained further is set up alike."""
        if rank := self._adapter_rank():
            with seeded(self.settings.seed, "cpu"):
                add_adapters(cast(HubDecoder, network), rank)
        else:
            _freeze_early_layers(cast(HubDecoder, network).body)
        return NextTokenLoss(network, recipe)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        jobs = [replace(j, watch=j.watch[evenly_spaced(len(j.watch), SCORED_ROWS)]) for j in jobs]
        for result in super().train(examples, train_context, jobs):
            merge_adapters(cast(HubDecoder, result.network))
            yield result

    def _adapter_rank(self) -> int:
        if self.settings.adapter_rank is not None:
            return self.settings.adapter_rank
        with torch.device("meta"):
            weights = self.published.blueprint().build().num_parameters()
        return ADAPTER_RANK if weights > MAX_WEIGHTS_WITHOUT_ADAPTERS else 0


def _freeze_early_layers(body: Any) -> None:
    """Freeze the embeddings, the output layer, and the lower half of the layers that read first."""
    body.requires_grad_(True)
    reader = body.get_encoder() if body.config.is_encoder_decoder else body
    layers = {weight: _LAYER.search(f".{name}") for name, weight in reader.named_parameters()}
    count = max(int(match[1]) + 1 for match in layers.values() if match)
    for weight, match in layers.items():
        weight.requires_grad_(match is not None and int(match[1]) >= count // 2)
    for table in (body.get_input_embeddings(), body.get_output_embeddings()):
        table.requires_grad_(False)
