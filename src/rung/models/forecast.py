"""The forecasting model: one network over all series, which corrects the seasonal naive forecast.

It is trained on pairs of a period and a step, so that one network serves the whole horizon and no
forecast is fed back in. Dense nets train on the engine, and sequence models in the general loop.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rung import engine
from rung.core.errors import unknown
from rung.core.graphs import BATCH, ExportSpec, Graph, GraphInput, Processing, Runner, with_runners
from rung.core.records import Head, Layer
from rung.data.splits import Split
from rung.engine.compiled import CORES
from rung.inputs.series.input import EncodedSeries, SeriesInput
from rung.inputs.series.windows import CHANNELS, PATCHES, STATISTICAL
from rung.metrics import Decision
from rung.metrics.forecast import NAIVE_ERROR
from rung.models import budgets
from rung.models.dense_recipes import LINEAR, batch_size, enlarge, regularise
from rung.models.engines import engine_trainer
from rung.models.planner import Planner, Schedule
from rung.nets.bins import evenly_spaced
from rung.nets.dense import DenseNet, Layout
from rung.nets.forecast import Forecaster, SequenceForecaster
from rung.nets.summary import summarise
from rung.nets.text.encoders import ENCODERS
from rung.settings import Recipe
from rung.targets.forecast import FIRST_METHOD, METHODS, Forecast
from rung.task import Ensemble, Examples, Model, Plan, ProbeBudget
from rung.task.model import initial_network
from rung.training.batches import Batch, Batches, ShuffledBatches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.objective import SupervisedLoss

MODELS = ("mlp", LINEAR, *ENCODERS)
_HEADS = (Head("correction", "regression"),)
_MAX_PAIRS, _MAX_WATCHED, _AT_ONCE = 400_000, 4_096, 16_384
_MAX_CORRECTION, _MAX_WEIGHT = 50.0, 4.0
_COMMON: dict[str, Any] = {
    "init": "lecun",
    "beta2": 0.95,
    "learning_rate": 0.004,
    "input_scale": True,
}
_PORTFOLIO: tuple[tuple[dict[str, Any], float, float], ...] = (
    ({"hidden": (96, 96, 96), "activation": "swish"}, 0.25, 1.0),
    ({"hidden": (128, 128)}, 1.0, 0.8),
    ({"hidden": (128, 128), "soft_clip": True}, 2.0, 0.6),
    ({"hidden": (128, 128)}, 0.1, 1.4),
    ({"hidden": (64,), "learning_rate": 0.01}, 0.5, 0.5),
    ({"hidden": (32,)}, 0.5, 0.8),
)
"""Recipes, each with its multiples of the usual weight decay and of the usual epochs. Noisy series
want the short, decayed ones, and regular series the long ones."""
_DECAY, _DECAYED_ROWS, _MAX_DECAY = 2.5, 36_000, 20.0
_EPOCHS, _MAX_TRIALS, _MIN_STEPS, _MAX_EPOCHS = 4, 12, 400, 40
_SEQUENCE_WORK, _PAIR_WORK, _PLANNED_SHARE = 2e11, 5e5, 0.6
_AFTER = (
    "`forecast` is the answer, in the target's units. It blends the columns of `methods`, which "
    "`method_names` names, by the shares `blend`.",
    "For an interval, take expected_miss(cells, steps, the network's forecast) of the windows. "
    "Multiply it by the spreads of `misses`, interpolated over its knots at steps_from_value("
    "cells, steps), and by its scores at the levels of the two ends. Add those to `forecast`, and "
    "keep them at 0 or more where the last column of `anchor` is 1.",
)


class ForecastModel(Model[SeriesInput, Forecast]):
    """A *pair* is an example with a step to forecast it from, as row × horizon + step - 1."""

    @cached_property
    def layout(self) -> Layout:
        return self.input.layout()

    @property
    def _history_shape(self) -> tuple[int, int]:
        return PATCHES, CHANNELS * self.input.config.windows.patch

    def network(self, recipe: Recipe) -> nn.Module:
        if recipe.model in ENCODERS:
            return SequenceForecaster(self.layout, self._history_shape, recipe)
        return DenseNet(self.layout, 1, recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        """A network that starts near the seasonal naive forecast."""
        network = self.network(job.recipe)
        dense = network.head if isinstance(network, SequenceForecaster) else network
        assert isinstance(dense, DenseNet)
        (dense.rest[-1] if len(dense.rest) else dense.first).get_parameter("weight").data.mul_(0.1)
        return network

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return SupervisedLoss(network, _HEADS, recipe)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        inputs = [
            torch.zeros(1, self.layout.numbers),
            torch.zeros(1, len(self.layout.levels)).int(),
        ]
        if isinstance(network, SequenceForecaster):
            inputs.append(torch.zeros(1, *self._history_shape))
        return summarise(network, tuple(inputs))

    # Planning

    def _recipe(self, values: dict[str, Any], decay: float, pairs: int, epochs: float) -> Recipe:
        fixed, loss = self.settings.fixed(), "mse" if self.target.mean else "mae"
        values = _COMMON | {"model": "mlp", "loss": loss, "batch_size": _batch_size(pairs)} | values
        # Each step shrinks the weights by the rate times the decay.
        decay *= min(
            values["learning_rate"] / fixed.get("learning_rate", values["learning_rate"]), 1
        )
        values["weight_decay"] = budgets.two_digits(decay)
        if fixed.get("model") == LINEAR:
            values |= {"hidden": ()}
        for name, outputs in (("dropout", 0), ("l1", 1), ("l2", 1)):
            if isinstance(fixed.get(name), list):  # A value for each layer settles the depth.
                values["hidden"] = (128,) * (len(fixed[name]) - outputs)
        return budgets.recipe_of(values | {"epochs": budgets.round_epochs(epochs)}, fixed)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        """A few dense nets to average, or one network for the general loop."""
        settings, pairs = self.settings, len(self.pairs(examples.inputs, split.train))
        if settings.model not in (None, *MODELS):
            raise unknown("model for forecasts called", str(settings.model), MODELS)
        epochs = float(np.clip(_MIN_STEPS * _batch_size(pairs) / pairs, _EPOCHS, _MAX_EPOCHS))
        # The pairs of one row all have its value, so it is the rows that call for restraint.
        decay = min(_DECAY * (_DECAYED_ROWS / len(split.train)) ** 0.4, _MAX_DECAY)
        recipes = [
            self._recipe(values, stronger * decay, pairs, longer * epochs)
            for values, stronger, longer in _PORTFOLIO
        ]
        # A series often holds nothing to learn beyond its base, which looks like failed training.
        # So only training that the user has changed is looked into.
        changed = bool(settings.fixed().keys() - {"model"})
        probing = ProbeBudget(larger=enlarge, regularise=regularise, inspects=changed)
        if not _on_engine(recipes[0]):
            values = {"hidden": (64,) if settings.model in ENCODERS else (128, 128)}
            schedule = Schedule(
                lambda _, length: self._recipe(values, decay / 4, pairs, length),
                work=_SEQUENCE_WORK,
                items=pairs,
                item_work=_PAIR_WORK,
                min_epochs=0.5,
                max_epochs=epochs,
                whole_epochs=False,
                probing=probing,
            )
            plan = Planner(self, examples, split, seconds, train_context).plan(schedule)
            return replace(plan, ensemble=settings.ensemble or len(plan.candidates))

        counts: dict[str, Any] = {}
        trials = settings.trials or settings.ensemble or len(recipes)
        if seconds is not None:
            paid = self._timed_epochs(examples, split, recipes[0], seconds, train_context)
            if not (settings.trials or settings.ensemble):
                trials = counts["trials"] = int(np.clip(paid / recipes[0].epochs, 1, _MAX_TRIALS))
            if paid < trials * recipes[0].epochs and "epochs" not in settings.fixed():
                counts["epochs"] = budgets.round_epochs(paid / trials)
                recipes = [recipe.changed(epochs=counts["epochs"]) for recipe in recipes]
        candidates = tuple(islice(cycle(recipes), trials))
        price = partial(engine.cost, self.layout, 1, rows=pairs)
        return Plan(
            candidates,
            tuple(map(price, candidates)),
            ensemble=settings.ensemble or trials,
            counts=counts,
            train_sample=budgets.train_sample(split),
            probing=replace(probing, price=price),
            items=pairs / len(split.train),
        )

    def _timed_epochs(
        self,
        examples: Examples,
        split: Split,
        recipe: Recipe,
        seconds: float,
        train_context: TrainContext,
    ) -> float:
        """The epochs that all cores together can train in ``seconds``, by a brief timing."""
        brief = recipe.changed(epochs=0.25, patience=None)
        jobs = [Job(f"timing-{i}", brief, i, split.train, split.dev) for i in range(CORES)]
        start = perf_counter()
        for _ in range(2):  # The first round builds the features.
            began = perf_counter()
            list(self.train(examples, replace(train_context, tensorboard=None), jobs))
        left = max(seconds - (perf_counter() - start), seconds / 10)
        return _PLANNED_SHARE * left * CORES * brief.epochs / (perf_counter() - began)

    # Training

    def pairs(self, data: EncodedSeries, rows: np.ndarray) -> np.ndarray:
        """Every pair of ``rows``, or a sample of very many.

        An origin has a whole season behind it, unless that leaves few of them.
        """
        horizon, positions = self.target.horizon, data.windows.positions[data.forecasts.cells[rows]]
        room = np.clip(positions - max(self.target.season, 3) + 1, 0, horizon)
        if np.count_nonzero(room) < len(rows) / 3:
            room = np.minimum(positions, horizon)
        ends, places = np.cumsum(room), np.arange(min(room.sum(), _MAX_PAIRS))
        if ends[-1] > _MAX_PAIRS:
            rng = np.random.default_rng(self.settings.seed)
            places = np.sort(rng.choice(ends[-1], _MAX_PAIRS, replace=False, shuffle=False))
        owners = np.searchsorted(ends, places, side="right")
        return rows[owners] * horizon + places - (ends - room)[owners]

    def _own_pairs(self, data: EncodedSeries, rows: np.ndarray) -> np.ndarray:
        """``rows``, each with its step in the backtest."""
        return rows * self.target.horizon + data.forecasts.steps[rows] - 1

    def _arrays(self, examples: Examples, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
        """The features of ``pairs``, their corrections, and their weights in the loss."""
        data: EncodedSeries = examples.inputs
        rows, steps = np.divmod(pairs, self.target.horizon)
        cells, windows = data.forecasts.cells[rows], data.windows
        numbers, codes, anchor = windows.features(cells, steps + 1)
        corrections = (windows.values[cells] - anchor[:, 2]) / anchor[:, 1]
        # A miss of one unit counts for more in the metric where the unit is large.
        size = anchor[:, 1]
        if offset := windows.spec.log_offset:
            shifted = np.exp(windows.level[cells - steps - 1])
            size = size * np.maximum(shifted, offset**2 / shifted)
        assert examples.truth is not None
        weights = np.nan_to_num(size / examples.truth[rows, NAIVE_ERROR], nan=1.0)
        targets = np.clip(corrections, -_MAX_CORRECTION, _MAX_CORRECTION)
        weights = np.minimum(weights ** (1 + self.target.mean), _MAX_WEIGHT)
        return numbers, codes, *(part[:, None].astype(np.float32) for part in (targets, weights))

    def _history(self, data: EncodedSeries, pairs: np.ndarray) -> Tensor:
        rows, steps = np.divmod(pairs, self.target.horizon)
        return torch.from_numpy(data.windows.history(data.forecasts.cells[rows], steps + 1))

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        units: np.ndarray,
        generator: torch.Generator,
    ) -> Batch:
        numbers, codes, targets, weights = map(torch.from_numpy, self._arrays(examples, units))
        reads_history = (recipe or self.settings).model in ENCODERS
        history = (self._history(examples.inputs, units),) if reads_history else ()
        return Batch((numbers, codes, *history), targets, weights)

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        load = partial(self.batch, examples, job.recipe, device)
        pairs = self.pairs(examples.inputs, job.rows)
        return ShuffledBatches(pairs, job.recipe.batch_size, job.seed, load)

    def dev_batches(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        pairs = self._own_pairs(examples.inputs, _watched(rows))
        return super().dev_batches(examples, pairs, device)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        pairs = self.pairs(examples.inputs, rows)
        return super().sample_batch(
            network, recipe, examples, pairs[evenly_spaced(len(pairs), len(rows))]
        )

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        """Jobs on the same rows share their features, which the engine needs all at once."""
        alike: dict[int, list[Job]] = {}
        for job in filter(lambda job: _on_engine(job.recipe), jobs):
            key = zlib.crc32(np.concatenate([job.rows, [-1], job.watch]).data)
            alike.setdefault(key, []).append(job)
        for key, group in alike.items():
            data, count = self._dense_data(examples, group[0], str(key))
            rows, watch = np.split(np.arange(len(data.numbers)), [count])
            moved = [
                replace(job, rows=rows, watch=watch, initial=initial_network(self, examples, job))
                for job in group
            ]
            by_name = {job.name: job for job in group}
            for trained in engine_trainer(data, self.settings, train_context, moved):
                yield replace(trained, job=by_name[trained.job.name])
        others = [job for job in jobs if not _on_engine(job.recipe)]
        yield from super().train(examples, train_context, others)

    def _dense_data(self, examples: Examples, job: Job, key: str) -> tuple[engine.DenseData, int]:
        """The job's training pairs, so many of them, and then those that it watches.

        The latest are cached, since a search and its probes come back to them.
        """
        names = [f"{key}-{part}" for part in ("numbers", "codes", "targets", "weights")]
        watched = self._own_pairs(examples.inputs, _watched(job.watch))
        if names[0] not in examples.cache:
            examples.cache.clear()
            pairs = np.concatenate([self.pairs(examples.inputs, job.rows), watched])
            widths = (self.layout.numbers, len(self.layout.levels), 1, 1)
            kinds = (np.float32, np.int32, np.float32, np.float32)
            arrays = [
                np.empty((len(pairs), n), kind) for n, kind in zip(widths, kinds, strict=True)
            ]
            for start in range(0, len(pairs), _AT_ONCE):
                span = slice(start, start + _AT_ONCE)
                for array, part in zip(arrays, self._arrays(examples, pairs[span]), strict=True):
                    array[span] = part
            examples.cache.update(zip(names, arrays, strict=True))
        numbers, codes, targets, weights = (examples.cache[name] for name in names)
        data = engine.DenseData(numbers, codes, targets, weights, self.layout, _HEADS)
        return data, len(numbers) - len(watched)

    # Prediction

    def _forecaster(self, networks: Sequence[nn.Module], shares: Sequence[float]) -> Forecaster:
        offset = self.input.config.windows.log_offset
        return Forecaster(networks, shares, STATISTICAL, offset)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        """The networks share the features. MPS has no float64, so there the CPU runs them."""
        data: EncodedSeries = examples.inputs
        device = "cpu" if device == "mps" else device
        forecasters = [
            network if isinstance(network, Forecaster) else self._forecaster([network], [1.0])
            for network in networks
        ]
        reads_history = any(forecaster.reads_history for forecaster in forecasters)
        results = np.empty((len(networks), len(rows), FIRST_METHOD + len(METHODS)))
        size = _AT_ONCE // (8 if reads_history else 1)
        for start in range(0, len(rows), size):
            features = data.features(part := rows[start : start + size])
            inputs = [torch.from_numpy(array) for array in features]
            if reads_history:
                inputs.append(self._history(data, self._own_pairs(data, part)))
            for result, forecaster in zip(results, forecasters, strict=True):
                with inference_on(forecaster, device):
                    methods = forecaster(*(tensor.to(device) for tensor in inputs)).cpu().numpy()
                columns = data.leading_columns(part, methods[:, 0])
                result[start : start + size] = np.column_stack([columns, methods])
        return iter(results)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        networks, shares = zip(*((member.network, member.weight) for member in model), strict=True)
        forecaster, rule = self._forecaster(networks, shares), decision.rule(0)
        levels, blend = self.layout.levels, torch.tensor(rule.blend, dtype=torch.double)
        inputs = [
            GraphInput("numbers", (BATCH, self.layout.numbers)),
            GraphInput(
                "codes", (BATCH, len(levels)), lambda shape: torch.randint(-1, 2, shape).int()
            ),
            GraphInput("anchor", (BATCH, 4), lambda shape: torch.rand(shape).double()),
            GraphInput("history", (BATCH, *self._history_shape)),
        ]
        if not forecaster.reads_history:
            inputs.pop()

        def call(network: nn.Module, *tensors: Tensor) -> tuple[Tensor, Tensor]:
            methods = network(*tensors)
            return (methods * blend).sum(1), methods

        def wired(run: Runner) -> nn.Module:
            return with_runners(forecaster, forward=lambda *tensors: run(*tensors)[1])

        graph = Graph("model", forecaster, tuple(inputs), ("forecast", "methods"), call)
        facts = {"method_names": METHODS, "blend": rule.blend, "misses": vars(rule.conformal)}
        return ExportSpec((graph,), wired, self.input.processing() + Processing((), _AFTER, facts))


def _batch_size(pairs: int) -> int:
    return min(batch_size(pairs, 0.5), 128)


def _on_engine(recipe: Recipe) -> bool:
    return recipe.model not in ENCODERS and engine.supports(recipe)


def _watched(rows: np.ndarray) -> np.ndarray:
    """The rows of the loss curve: a random sample, since evenly spaced ones may share a step."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_WATCHED])
