"""Optuna with skorch, on the space, split and preprocessing that rung's search gets.

The sampler is Optuna's default, TPE. Its median pruner looks at each tenth of a trial's schedule.
The encoded tensors are in memory and batches are slices of them, AdamW is fused, and the dev loss
of every epoch counts towards the best.
"""

import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from time import process_time
from typing import Any

import numpy as np
import optuna
import skorch
import torch
from torch import Tensor, nn

from benchmarks.sources import CACHE, PublicTable
from rung.nets.bins import mean_encoding, quantile_edges
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.train.preparation import Prepared, prepare

SECONDS = 300
SPACE: dict[str, Any] = {
    "learning_rate": {"low": 2e-4, "high": 0.07},
    "momentum": {"low": 0.5, "high": 0.99},
    "batch_size": {"low": 32, "high": 512},
    "width": {"low": 32, "high": 256},
    "depth": {"low": 1, "high": 4},
    "weight_decay": {"low": 1e-3, "high": 3.0},
    "dropout": {"low": 0.0, "high": 0.5},
    "epochs": {"low": 5, "high": 100},
    "bins": [0, 8, 24, 64],
}
FIXED: dict[str, Any] = {"activation": "relu", "binning": "quantile", "input_scale": False}
FIXED |= {"soft_clip": True, "init": "lecun", "beta2": 0.95, "warmup": 0.05, "folds": 0}
FIXED |= {"patience": SPACE["epochs"]["high"]}  # As the peer does, a trial keeps its best epoch.

Curve = list[tuple[float, float]]
"""Seconds, and the best dev loss by then."""


def prepared_table(table: PublicTable) -> Prepared:
    """The training four fifths, cut into train and dev. The fifth rows are never read."""
    settings = Settings(target=table.target, device="cpu", **FIXED)
    return prepare(Sources(table.split()[0]), settings, tested=False)


def encoded(prepared: Prepared, bins: int) -> Tensor:
    """The inputs of rung's first layer, written out: numbers, pieces and levels."""
    features, layout = prepared.examples.inputs, prepared.task.input.layout
    numbers, train = features.numbers, prepared.split.train
    parts = [numbers / np.sqrt(1 + (numbers / 3) ** 2)]
    for column in numbers.T[list(layout.binned)] if bins else ():
        edges = quantile_edges(column[train], bins)
        pieces = ((column[:, None] - edges[:-1]) / np.maximum(np.diff(edges), 1e-30)).clip(0, 1)
        parts.append((pieces - mean_encoding(column[train], edges))[:, np.diff(edges) > 0])
    for codes, levels in zip(features.codes.T, layout.levels, strict=True):
        parts.append(codes[:, None] == np.arange(levels))
    return torch.from_numpy(np.hstack(parts).astype(np.float32))


def network(widths: list[int], dropout: float) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        linear = nn.Linear(before, after)
        nn.init.normal_(linear.weight, std=before**-0.5)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU(inplace=True), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


@dataclass(frozen=True)
class Slices:
    """In place of a DataLoader, which would fetch and collate each row in Python."""

    dataset: Any
    batch_size: int

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        order = torch.randperm(len(self.dataset))
        parts = (each[order].split(self.batch_size) for each in (self.dataset.X, self.dataset.y))
        return zip(*parts, strict=True)


class Course(skorch.callbacks.Callback):
    """The rate of each step, and ``report`` after each epoch."""

    def __init__(self, rate: float, steps: int, report: Any) -> None:
        self.rate, self.steps, self.report, self.step = rate, steps, report, 0

    def on_batch_begin(self, net: Any, **_: Any) -> None:
        warm = max(round(FIXED["warmup"] * self.steps), 1)
        falling = (1 + math.cos(math.pi * max(self.step - warm, 0) / (self.steps - warm))) / 2
        self.step += 1
        for group in net.optimizer_.param_groups:
            group["lr"] = self.rate * min(self.step / warm, falling)

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        self.report(net.module_, len(net.history))


class Peer:
    def __init__(self, prepared: Prepared, seconds: float) -> None:
        self.prepared, self.seconds = prepared, seconds
        self.inputs = cache(partial(encoded, prepared))
        self.curve: Curve = []
        self.began = process_time()

    def objective(self, trial: optuna.Trial) -> float:
        answers, split = self.prepared.task.target, self.prepared.split
        rate, decay = (
            trial.suggest_float(name, **SPACE[name], log=True)
            for name in ("learning_rate", "weight_decay")
        )
        batch, width, epochs = (
            trial.suggest_int(name, **SPACE[name], log=True)
            for name in ("batch_size", "width", "epochs")
        )
        low, high = SPACE["momentum"].values()
        momentum = 1 - trial.suggest_float("1 - momentum", 1 - high, 1 - low, log=True)
        hidden = [16 * round(width / 16)] * trial.suggest_int("depth", **SPACE["depth"])
        dropout = trial.suggest_float("dropout", **SPACE["dropout"])
        inputs = self.inputs(trial.suggest_categorical("bins", SPACE["bins"]))
        targets = torch.from_numpy(self.prepared.examples.labels.targets[split.train])
        criterion, targets = {
            "binary": (nn.BCEWithLogitsLoss, targets.float()),
            "multiclass": (nn.CrossEntropyLoss, targets[:, 0].long()),
            "regression": (nn.MSELoss, targets.float()),
        }[answers.heads[0].kind]
        dev, truth, losses = inputs[split.dev], self.prepared.truth[split.dev], []

        def report(module: nn.Module, epoch: int) -> None:
            with torch.no_grad():
                predictions = answers.decode(module.eval()(dev))
            losses.append(loss := float(answers.losses(truth, predictions).mean()))
            if (now := process_time() - self.began) > self.seconds:
                trial.study.stop()
                raise optuna.TrialPruned
            if math.isnan(loss):
                raise optuna.TrialPruned
            if not self.curve or loss < self.curve[-1][1]:
                self.curve.append((now, loss))
            if (tenth := 10 * epoch // epochs) > 10 * (epoch - 1) // epochs:
                trial.report(loss, tenth)
                if epoch < epochs and trial.should_prune():
                    raise optuna.TrialPruned

        skorch.NeuralNet(
            network([inputs.shape[1], *hidden, answers.outputs], dropout),
            criterion,
            optimizer=torch.optim.AdamW,
            optimizer__betas=(momentum, FIXED["beta2"]),
            optimizer__weight_decay=decay,
            optimizer__param_groups=[("*bias", {"weight_decay": 0.0})],
            optimizer__fused=True,
            max_epochs=epochs,
            batch_size=batch,
            iterator_train=Slices,
            train_split=None,
            callbacks=[Course(rate, epochs * math.ceil(len(targets) / batch), report)],
            callbacks__train_loss=None,
            callbacks__valid_loss=None,
            callbacks__print_log=None,
        ).fit(inputs[split.train], targets)
        return min(losses)


def search(table: PublicTable, seconds: float = SECONDS) -> dict[str, Any]:
    """The peer's curve, its count of trials and its best settings. The result is kept on disk."""
    key = zlib.crc32(json.dumps([SPACE, FIXED, seconds]).encode())
    path = CACHE / f"optuna-{table.name}-{key:08x}.json"
    if not path.exists():
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        torch.set_flush_denormal(True)
        torch.manual_seed(0)
        torch.optim.AdamW(nn.Linear(1, 1).parameters())  # Its imports are not timed.
        pruner = optuna.pruners.MedianPruner(n_warmup_steps=2)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
        peer = Peer(prepared_table(table), seconds)
        study.optimize(peer.objective)
        torch.set_flush_denormal(False)
        finished = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        found = {"curve": peer.curve, "trials": len(study.trials), "finished": len(finished)}
        CACHE.mkdir(exist_ok=True)
        path.write_text(json.dumps(found | {"best": study.best_params}))
    return json.loads(path.read_text())
