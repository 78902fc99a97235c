"""The models of whole texts: a bag of n-grams, a sequence model, or heads on a backbone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.core.graphs import BATCH, Axis, ExportSpec, Processing
from rung.core.records import Head, Layer
from rung.data.splits import Split
from rung.data.text.ngrams import Ngrams, presence
from rung.data.text.sequences import Tokenised
from rung.inputs.text.encoders import E5, TOKEN_WORK, token_count
from rung.inputs.text.tokenisers import MAX_OUTPUTS_FOR_VOTES, HubConfig, TokenConfig
from rung.inputs.text.whole import TextInput
from rung.metrics import Decision
from rung.models import budgets, planning
from rung.models.ensemble_export import ensemble_export_spec
from rung.models.planner import Planner
from rung.models.supervised import Supervised
from rung.models.transfer import HEAD_STEPS, Transfer, TransferDefaults, unfrozen
from rung.nets.dense import DenseNet
from rung.nets.text.classifiers import Bag, Classifier
from rung.nets.transfer import TransferModel
from rung.settings import Recipe, Settings
from rung.settings.text import BAG, ON_TOKENS
from rung.task import (
    Ensemble,
    Examples,
    Plan,
    ProbeBudget,
)
from rung.training.jobs import Job, TrainContext, TrainResult

TUNING_STEPS, MIN_TUNING_EPOCHS, MAX_TUNING_EPOCHS = 500, 2, 6
TUNING_WORK, MIN_TEXTS_TO_TUNE = 4e12, 5_000
"""With fewer texts, cross-validated heads use the data better than fine-tuning does."""
_WIDE = {"hidden": (512,), "learning_rate": 1e-3}
_HEADS = (
    _WIDE | {"activation": "tanh", "weight_decay": 0.3, "dropout": 0.3},
    {"hidden": (), "learning_rate": 1e-3, "weight_decay": 3.0},
    _WIDE | {"weight_decay": 0.1, "dropout": 0.75},
    {"hidden": (), "learning_rate": 1e-3, "weight_decay": 15.0},
    {"hidden": (), "learning_rate": 3e-3, "weight_decay": 0.5},
    _WIDE | {"hidden": (256,), "weight_decay": 5.0, "dropout": 0.5},
)
_STEPS_AN_OUTPUT, _MAX_HEAD_STEPS = 40, 3_000
_BLENDED_BAGS, _MIN_ROWS_TO_SCREEN = 2, 2_000
_BAG_STEPS = 120
_STRENGTHS, _TRIALS = (1.0, 0.25, 4.0, 0.06, 16.0, 0.015, 0.5, 2.0), 3
_TOKENS, _NGRAMS = slice(-1), slice(-1, None)
_BLENDING = "The further steps make the input `ngrams`, and start again from the text as it came."
_OVERHEAD = 2
"""Counting a network's n-grams and scoring it take about as long as so many epochs."""


class BagOfNgrams(Supervised[TextInput]):
    """A linear model of a text's n-grams. It is convex, so only the L2 penalty is searched."""

    @classmethod
    def suits(cls, input: TextInput) -> bool:
        return input.ngrams is not None

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        planner = Planner(self, examples, split, seconds, train_context)
        settings, rows, outputs = self.settings, planner.rows, self.target.outputs
        batch = budgets.batch_size(rows, 256 if rows < 50_000 else 1024)
        values: dict[str, Any] = {
            "model": BAG,
            "hidden": (),
            "batch_size": batch,
            "weight_decay": 0.0,
        }
        values |= {
            "learning_rate": 0.15,
            "epochs": int(np.clip(math.ceil(_BAG_STEPS * batch / rows), 4, 30)),
        }
        votes = outputs <= MAX_OUTPUTS_FOR_VOTES and not (
            settings.embedding or settings.fixed().get("hidden")
        )
        if not votes:
            values |= {"embedding": 32, "learning_rate": 0.02, "init": "lecun"}
        fixed, folds, ensemble = settings.fixed(), len(split.folds) or 1, settings.ensemble or 1
        penalties = ({"l2": budgets.two_digits(strength / (3 * rows))} for strength in _STRENGTHS)
        recipes = [
            *dict.fromkeys(budgets.recipe_of(values | penalty, fixed) for penalty in penalties)
        ]
        screening, trials, counts = min(folds, 2), settings.trials or _TRIALS, dict[str, Any]()
        if seconds is not None:
            paid, per_trial = planner.timed_epochs(recipes[0], 1), recipes[0].epochs + _OVERHEAD
            later = ensemble * (folds * (1 + settings.refit) - screening)
            if not settings.trials:
                trials = int(np.clip((paid / per_trial - later) / screening, 1, len(recipes)))
                counts["trials"] = trials
            epochs = paid / (min(trials, len(recipes)) * screening + later) - _OVERHEAD
            if epochs < recipes[0].epochs and "epochs" not in fixed:
                counts["epochs"] = budgets.round_epochs(max(epochs, 1))
                recipes = [recipe.changed(epochs=counts["epochs"]) for recipe in recipes]
        candidates = tuple(recipes[:trials])
        return Plan(
            candidates,
            (1.0,) * len(candidates),
            ensemble=ensemble,
            screening=screening,
            allowance=ensemble * folds,
            counts=counts,
            probing=ProbeBudget(spare=2, larger=_less_penalty, regularise=_more_penalty),
        )

    def network(self, recipe: Recipe) -> Bag:
        if recipe.model != BAG:
            raise RungError(f"The model {recipe.model} cannot read this run's bags of n-grams.")
        return Bag(len(cast(Ngrams, self.input.ngrams)), self.target.outputs, recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network, labels, rows = self.network(job.recipe), examples.labels, job.rows
        bags, heads = examples.inputs.tokens.taken(rows), self.target.heads
        scale_by_counts(network, bags, labels.targets[rows], labels.weights[rows], heads)
        return network


class SequenceClassifier(Supervised[TextInput]):
    """A CNN, a recurrent net or a Transformer on tokens, trained from scratch."""

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        planner = Planner(self, examples, split, seconds, train_context)
        model, rows, stored = self.settings.model, planner.rows, self.input.embeddings
        values = {
            "model": model,
            "embedding": 64,
            "batch_size": budgets.batch_size(rows, 64),
            "learning_rate": 0.004 if model in ("rnn", "transformer") else 0.015,
            "weight_decay": 0.3,
            "dropout": 0.1 if model == "transformer" else 0.4,
            "token_dropout": 0.2,
        } | (stored.values if stored else {})
        shapes = ((64, 64), (128, 128)) if model == "transformer" else ((64,), (128,))
        sizes = planning.SizeSchedule(shapes, lambda *_: values, rows, 4, 4, 100 * rows)
        return planner.plan(planning.sequence_schedule(sizes, self.settings))

    def network(self, recipe: Recipe) -> nn.Module:
        form = self.input.form
        if recipe.model not in ON_TOKENS or not isinstance(form, TokenConfig):
            raise RungError(f"The model {recipe.model} reads texts in another way than this run's.")
        return Classifier(len(form.vocabulary), self.target.outputs, recipe, form.longest + 1)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network, stored = self.network(job.recipe), self.input.embeddings
        return stored.load_into(network) if stored else network


class TextTransfer(Transfer[TextInput]):
    """Heads on a pretrained text encoder, which is fine-tuned where that pays."""

    def defaults(self, planner: Planner) -> TransferDefaults:
        assert isinstance(self.input.form, HubConfig)
        batch = budgets.batch_size(planner.rows, 32)
        paid = round(TUNING_STEPS * batch / planner.rows)
        epochs = float(np.clip(paid, MIN_TUNING_EPOCHS, MAX_TUNING_EPOCHS))
        return TransferDefaults(
            {"model": self.input.form.published.name},
            lambda epochs: {"learning_rate": 6e-5, "batch_size": batch},
            tunes(self.settings, planner.examples.inputs.texts, self.input.bag is not None),
            lambda operations: epochs,
            2 * epochs,
        )


class Blend(TextTransfer):
    """The same beside a bag of n-grams. Held-out texts decide on the share of each."""

    @classmethod
    def suits(cls, input: TextInput) -> bool:
        return input.bag is not None

    def defaults(self, planner: Planner) -> TransferDefaults:
        steps = int(np.clip(_STEPS_AN_OUTPUT * self.target.outputs, HEAD_STEPS, _MAX_HEAD_STEPS))
        return replace(super().defaults(planner), heads=_HEADS, head_steps=steps)

    @cached_property
    def bags(self) -> BagOfNgrams:
        return BagOfNgrams(cast(TextInput, self.input.bag), self.target, None)

    def _as_bags(self, examples: Examples) -> Examples:
        return examples.with_inputs(examples.inputs.bag)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        plan = super().plan(examples, split, seconds, train_context)
        if unfrozen(self.settings):
            return plan
        bag_plan = self.bags.plan(self._as_bags(examples), split, None, train_context)
        candidates = (*plan.candidates, *bag_plan.candidates[:_BLENDED_BAGS])
        screening = bag_plan if len(split.train) >= _MIN_ROWS_TO_SCREEN else plan
        return replace(
            plan,
            candidates=candidates,
            costs=(1.0,) * len(candidates),
            screening=screening.screening,
            probing=plan.probing if plan.refinements else bag_plan.probing,
        )

    def network(self, recipe: Recipe) -> nn.Module:
        return self.bags.network(recipe) if recipe.model == BAG else super().network(recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        if job.recipe.model == BAG:
            return self.bags.init_model(self._as_bags(examples), job)
        return super().init_model(examples, job)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        bags = [job for job in jobs if job.recipe.model == BAG]
        yield from super().train(examples, train_context, [j for j in jobs if j not in bags])
        yield from self.bags.train(self._as_bags(examples), train_context, bags)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        if isinstance(network, Bag):
            return self.bags.sample_batch(network, recipe, self._as_bags(examples), rows)
        return super().sample_batch(network, recipe, examples, rows)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return self.bags.layers(network) if isinstance(network, Bag) else super().layers(network)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        encoded = [net for net in networks if isinstance(net, DenseNet | TransferModel)]
        through_encoder = super().predict(encoded, examples, rows, device)
        for network in networks:
            if isinstance(network, Bag):
                yield from self.bags.predict([network], self._as_bags(examples), rows, device)
            elif network in encoded:
                yield next(through_encoder)
            else:
                yield self._predict_exported(network, examples, rows)

    def _predict_exported(self, graph: nn.Module, examples: Examples, rows: np.ndarray) -> Any:
        outputs = torch.empty(len(rows), self.target.outputs)
        for places, tokens in self.input.inference_batches(examples.inputs, rows, "cpu"):
            ngrams = torch.from_numpy(examples.inputs.bag.tokens.padded(rows[places]))
            outputs[places] = graph(*tokens, ngrams)
        return self.target.decode(outputs)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        """The graph takes the tokens, the n-grams or both, as its members need."""
        bags = [isinstance(member.network, Bag) for member in model]
        if all(bags) or not any(bags):
            export = self.bags.export_spec if all(bags) else super().export_spec
            spec = export(model, decision)
            needed = _NGRAMS if all(bags) else _TOKENS
            return replace(spec, wired=lambda run: _Reading(spec.wired(run), needed))
        (tokens, tokenising), ((ngrams,), hashing) = self.input.export(), self.bags.input.export()
        inputs = [*tokens, replace(ngrams, shape=(BATCH, Axis("count", 9)))]
        members = tuple(
            replace(member, network=_Reading(member.network, _NGRAMS)) if is_bag else member
            for member, is_bag in zip(model, bags, strict=True)
        )
        steps = tokenising + Processing((_BLENDING,)) + hashing
        encoder = _Reading(self.backbone, _TOKENS)
        return ensemble_export_spec(members, self.target.decided(decision), inputs, steps, encoder)


class _Reading(nn.Module):
    """A network that reads only a ``part`` of the inputs that it is given."""

    def __init__(self, network: nn.Module, part: slice) -> None:
        super().__init__()
        self.network, self.part = network, part

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs[self.part])


def tunes(settings: Settings, texts: np.ndarray, blended: bool) -> bool:
    """Whether a run may fine-tune its encoder, and so needs one dev set and not folds.

    One that ``--model`` names is. One that is ``blended`` with a bag needs texts and time for that.
    """
    if settings.frozen or settings.finetune_epochs == 0:
        return False
    if unfrozen(settings) or settings.finetune_epochs or not blended:
        return True
    work = MIN_TUNING_EPOCHS * token_count(list(texts)) * TOKEN_WORK[E5]
    return len(texts) >= MIN_TEXTS_TO_TUNE and work <= TUNING_WORK * budgets.budget_share(settings)


def _less_penalty(recipe: Recipe) -> dict[str, Any]:
    changes = ProbeBudget().larger(recipe)
    return (
        changes
        if isinstance(recipe.l2, tuple) or not recipe.l2
        else changes | {"l2": budgets.two_digits(recipe.l2 / 4)}
    )


def _more_penalty(recipe: Recipe) -> dict[str, Any]:
    if isinstance(recipe.l2, tuple) or not recipe.l2:
        return ProbeBudget().regularise(recipe)
    return {"l2": budgets.two_digits(3 * recipe.l2)}


def scale_by_counts(
    network: Bag, bags: Tokenised, targets: np.ndarray, weights: np.ndarray, heads: Sequence[Head]
) -> None:
    """Give the bag its log-count ratios. A number counts as a class above or below its mean."""
    if not network.votes:
        return
    counts, ratios = presence(bags, len(network.scale)).T, []
    for head, values, weight in zip(heads, targets.T, weights.T, strict=True):
        inside = values[:, None] == np.arange(head.width) if head.width > 1 else values[:, None] > 0
        known = (weight > 0)[:, None]
        with_it, without = (
            1 + counts @ (side & known).astype(np.float32) for side in (inside, ~inside)
        )
        ratios.append(np.log(with_it / with_it.sum(0)) - np.log(without / without.sum(0)))
    network.scale.copy_(torch.from_numpy(np.hstack(ratios)))
