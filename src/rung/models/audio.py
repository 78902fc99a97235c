"""The models of whole clips: heads on a speech encoder, or a CNN on log mel spectrograms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rung.data.splits import Split
from rung.inputs.sound.augmenting import safe_values
from rung.inputs.sound.clips import stack_spectrograms
from rung.inputs.sound.whole import FRAMES_AT_ONCE, MODELS, ClipInput
from rung.models import budgets, planning
from rung.models.planner import Planner, Shape
from rung.models.supervised import Supervised
from rung.models.transfer import Transfer, TransferDefaults, unfrozen
from rung.nets.sound.networks import ClipNet
from rung.settings import Recipe, Settings
from rung.targets.labels import Targets
from rung.task import Examples, Plan
from rung.training.devices import inference_on
from rung.training.jobs import TrainContext

_NEED_TUNING = ("finetune_epochs", "noise_clips", "noise_share", "snr", "speed")
_TUNING_EPOCHS = (2, 10)
_HEADS = (
    {"hidden": (), "learning_rate": 1e-3, "weight_decay": 3.0},
    {"hidden": (), "learning_rate": 3e-4, "weight_decay": 3.0},
    {"hidden": (128,), "learning_rate": 1e-3, "weight_decay": 3.0, "dropout": 0.3},
    {"hidden": (), "learning_rate": 1e-3, "weight_decay": 15.0},
)
_SPARSE, _SPARSE_PENALTIES = {"learning_rate": 0.01, "weight_decay": 0.0}, (0.03, 0.003)
_SHAPES = ((64, 64, 64), (96, 96, 96), (128, 128, 128), (192,) * 4, (256,) * 4)


def tunes(settings: Settings) -> bool:
    """Whether the encoder is fine-tuned. Augmentation has no effect on frozen features."""
    if settings.frozen or settings.finetune_epochs == 0:
        return False
    return unfrozen(settings) or any(map(settings.given().get, _NEED_TUNING))


def _smoothing(target: Targets) -> float:
    return 0.1 * any(head.width > 2 for head in target.heads)


class AudioTransfer(Transfer[ClipInput]):
    """Heads on a frozen speech encoder.

    With more features than clips, smoothed labels bring a head near least squares, which holds up
    better on new speakers than plain cross-entropy does.
    """

    min_dev_rows = 64

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        """Only a sparse head finds the few levels beside the encoder's features, if those tell."""
        plan, fixed = super().plan(examples, split, seconds, train_context), self.settings.fixed()
        if not (self.input.needs_levels and (first := plan.candidates[0]).frozen):
            return plan
        heads = (first.changed(**(_SPARSE | {"l1": l1} | fixed)) for l1 in _SPARSE_PENALTIES)
        candidates = tuple(dict.fromkeys((*plan.candidates, *heads)))
        return replace(plan, candidates=candidates, costs=(1.0,) * len(candidates))

    def defaults(self, planner: Planner) -> TransferDefaults:
        assert self.input.pretrained is not None
        settings, rows = self.settings, planner.rows
        work = budgets.WORK * budgets.compute(settings)
        common: dict[str, Any] = {"model": self.input.pretrained.name, "pretrained": True}
        tuning = {"learning_rate": 2e-4, "batch_size": budgets.batch_size(rows, 32)}
        return TransferDefaults(
            common | {"label_smoothing": _smoothing(self.target)},
            lambda epochs: self.input.usual() | tuning,
            tunes(settings),
            lambda operations: float(np.clip(round(work / rows / operations), *_TUNING_EPOCHS)),
            3 * _TUNING_EPOCHS[1],
            heads=_HEADS,
        )


class AudioCnn(Supervised[ClipInput]):
    """Convolutions over bands and time, trained from scratch on crops of the clips."""

    min_dev_rows = 64

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        planner = Planner(self, examples, split, seconds, train_context)
        rows, heads = planner.rows, self.target.heads
        usual = safe_values(self.input.usual(), examples.inputs, heads, examples.truth, split.train)

        def values(shape: Shape, epochs: float) -> dict[str, Any]:
            return usual | {
                "model": MODELS[0],
                "channels": (shape[0] // 4, shape[0] // 2, shape[0] // 2),
                "batch_size": budgets.batch_size(rows // 2, 64),
                "learning_rate": 0.005,
                "dropout": 0.1,
                "label_smoothing": _smoothing(self.target),
                "time_shift": 0.1,
            }

        sizes = planning.SizeSchedule(_SHAPES, values, rows, 60, 80, 2000 * rows, scoring_share=2)
        return planner.plan(planning.sequence_schedule(sizes, self.settings))

    def network(self, recipe: Recipe) -> nn.Module:
        return ClipNet(self.input.mel.mels, self.target.outputs, recipe, self.input.loudness)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        clips = examples.inputs
        for network in networks:
            with inference_on(network, device):
                predictions = [
                    self._predict_clip(network, clips.levels(row), device) for row in rows
                ]
            yield np.vstack([self.target.decode(torch.empty(0, self.target.outputs)), *predictions])

    def _predict_clip(self, network: nn.Module, levels: Tensor, device: str) -> np.ndarray:
        """Predict for a clip in one piece, or else minute by minute.

        Predictions are averaged over the pieces as over an ensemble, so the order of the two means
        does not matter.
        """
        frames = max(levels.shape[1], self.input.window)
        levels = stack_spectrograms([levels], [(frames - levels.shape[1]) // 2], frames).to(device)
        pieces = levels.tensor_split(math.ceil(frames / FRAMES_AT_ONCE), dim=2)
        return self.target.decode(torch.cat([network(piece) for piece in pieces])).mean(0)
