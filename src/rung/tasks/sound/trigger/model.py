"""A causal keyword spotter: its labels for each frame, its loss, its training and its export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.core import progress
from rung.core.graphs import ExportSpec, Graph, Processing, first_output, with_runners
from rung.core.records import Layer
from rung.core.values import object_array
from rung.data.sound import augment
from rung.data.sound.spectrograms import Mel
from rung.data.splits import Split
from rung.inputs.sound import exports
from rung.inputs.sound.clips import stack_spectrograms
from rung.inputs.sound.input import generator_of
from rung.metrics import Decision
from rung.models import budgets, planning
from rung.models.planner import Planner, Shape
from rung.nets.sound.networks import Spotter
from rung.nets.summary import summarise
from rung.settings import Recipe
from rung.task import Ensemble, Examples, Model, Plan
from rung.tasks.sound.trigger.answers import Alarms
from rung.tasks.sound.trigger.input import SceneInput
from rung.tasks.sound.trigger.mixer import SceneMixer
from rung.tasks.sound.trigger.scenes import Scene, SceneSampler, Word, samples_of
from rung.tasks.sound.trigger.stream import Stream
from rung.training.batches import Batches, ShuffledBatches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext
from rung.training.transfer import Deferred, defer

MODELS = ("cnn",)
_SHAPES = ((48,) * 5, (64,) * 5, (96,) * 5, (128,) * 5)
_STEPS = (
    "Entry i of `logits` rests on the frame i × `stride` and the `reach` frames before it. So a "
    "stream needs to keep only those, if it drops whole steps of `stride` frames. Add a second of "
    "silence to the end of a recording.",
    "An alarm is an entry whose sigmoid reaches `threshold`, and which is above all the `since` "
    "entries before it and below none of the `ahead` after it. The word ended at about "
    "(i × `stride` + 1) × `hop` ÷ `rate` seconds.",
)
_ONES, _UNSURE = (0.0, 0.25), (-0.15, 0.5)
"""In seconds from a word's end: where the label is 1, and around that where there is none."""


@dataclass(frozen=True, eq=False)
class TriggerBatch:
    """A batch of scenes. ``since`` is each frame's seconds from the nearest end of the word."""

    inputs: tuple[Any]
    since: Tensor

    def __len__(self) -> int:
        return len(self.since)


class TriggerLoss(nn.Module):
    """Binary cross-entropy for each frame, bar those around a word's end that are unsure."""

    capturable = True

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: TriggerBatch) -> dict[str, Tensor]:
        logits = self.network(*batch.inputs)
        since = batch.since[:, :: self.network.stride]
        positive = (since >= _ONES[0]) & (since <= _ONES[1])
        known = positive | (since < _UNSURE[0]) | (since > _UNSURE[1])
        losses = F.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
        return {"loss": (losses * known).sum() / known.sum().clamp(min=1)}


def trigger_batch(
    mel: Mel,
    length: int,
    sounds: Sequence[np.ndarray] | Deferred,
    truth: Any,
    recipe: Recipe | None,
    device: str,
    rng: np.random.Generator,
) -> TriggerBatch:
    """A batch of spectrograms with their frame labels, from ``length`` samples of each sound."""
    count, frames = len(truth), mel.frames(length)
    levels: Tensor | Deferred
    if isinstance(sounds, Deferred):
        levels = Deferred(mel, (sounds,))
    else:
        levels = stack_spectrograms(mel.each(sounds), [0] * count, frames)
    if recipe:
        masks = augment.draw_masks(np.full(count, frames), mel.mels, frames, recipe, rng)
        levels = defer(device, augment.spec_augment, levels, *masks)
    moments, since = np.arange(1, frames + 1) * mel.hop / mel.rate, np.empty((count, frames))
    for row, label in zip(since, truth, strict=True):
        apart = moments[:, None] - np.append(label["times"], -1e3)
        row[:] = apart[np.arange(frames), np.abs(apart).argmin(axis=1)]
    return TriggerBatch((levels,), torch.from_numpy(since).float())


class TriggerModel(Model[SceneInput, Alarms]):
    """A ``Spotter``, trained on words that every step lays over background noise anew."""

    min_dev_rows = 64

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        rows = len(split.train)

        def values(shape: Shape, epochs: float) -> dict[str, Any]:
            return self.input.usual() | {
                "model": MODELS[0],
                "channels": (shape[0] // 4, shape[0] // 2, shape[0] // 2),
                "batch_size": budgets.batch_size(rows // 4, 16) // 2,
                "learning_rate": 0.005,
                "dropout": 0.1,
                "noise_share": 0.9,
                "snr": (0.0, 30.0),
                "time_mask": 0.1,
            }

        sizes = planning.SizeSchedule(_SHAPES, values, rows, 80, 150, scoring_share=1.5)
        planner = Planner(self, examples, split, seconds, train_context)
        return planner.plan(planning.sequence_schedule(sizes, self.settings))

    def network(self, recipe: Recipe) -> nn.Module:
        return Spotter(self.input.mel.mels, recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return TriggerLoss(network)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        units: np.ndarray,
        generator: torch.Generator,
    ) -> TriggerBatch:
        """The examples as they are scored, cut to the length of a scene. Training has its own."""
        assert examples.truth is not None
        mel, length, rng = self.input.mel, self.input.length, generator_of(generator)
        sounds = [examples.inputs.samples[row][:length] for row in units]
        return trigger_batch(mel, length, sounds, examples.truth[units], None, device, rng)

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        """Each step lays the words of the job's scenes anew. Real recordings stay as they are."""
        sounds = examples.inputs.samples.sounds
        words = [w for row in job.rows if isinstance(sounds[row], Scene) for w in sounds[row].words]
        triggers, others = ([w.samples for w in words if w.is_trigger == is_it] for is_it in (1, 0))
        sampler = SceneSampler(
            triggers, others, self.input.noise, self.input.length, self.input.mel.rate
        )
        recordings = [sounds[row] for row in job.rows if not isinstance(sounds[row], Scene)]
        mixer = None if device == "cpu" else SceneMixer(sampler, recordings, device)
        load = partial(self._synthesise_batch, examples, sampler, mixer, job.recipe, device)
        return ShuffledBatches(job.rows, job.recipe.batch_size, job.seed, load)

    def _synthesise_batch(
        self,
        examples: Examples,
        sampler: SceneSampler,
        mixer: SceneMixer | None,
        recipe: Recipe,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> TriggerBatch:
        assert examples.truth is not None
        rng, rate, truth = generator_of(generator), sampler.rate, []
        drawn: list[Scene | Word] = []
        for row in rows:
            if isinstance(sound := examples.inputs.samples.sounds[row], Scene):
                drawn.append(scene := sampler.scene(recipe, rng))
                truth.append(scene.truth(rate))
            else:
                start = int(rng.integers(max(len(sound) - sampler.length, 0) + 1))
                drawn.append(Word(sound, False, start, sampler.length))
                truth.append({"times": np.subtract(examples.truth[row]["times"], start / rate)})
        sounds = mixer.mixed(drawn, rng) if mixer else [samples_of(clip) for clip in drawn]
        return trigger_batch(self.input.mel, sampler.length, sounds, truth, recipe, device, rng)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        """Scenes as in training, which has more triggers, so that the two losses compare."""
        job = Job("inspected", recipe.changed(batch_size=16), 0, rows, rows[:0])
        return self.objective(network, recipe), self.batches(examples, job, "cpu")(0)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        for network in networks:
            predictions = []
            with inference_on(network, device):
                for row in rows:
                    stream = Stream(network, self.input.mel, device)
                    peaks = stream.hear(examples.inputs.samples[row], last=True)
                    predictions.append(
                        {"times": [t for t, _ in peaks], "scores": [s for _, s in peaks]}
                    )
                    progress.advance("Listening", len(predictions), len(rows))
            yield object_array(predictions)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        network, mel = model[0].network, self.input.mel
        stream, threshold = Stream(network, mel, "cpu"), self.target.decided(decision).threshold
        view = {"stride": stream.network.stride, "reach": stream.network.reach}
        facts = view | {"since": stream.since, "ahead": stream.ahead, "threshold": threshold}
        return ExportSpec(
            (Graph("model", network, (exports.levels(mel),), ("logits",)),),
            lambda run: with_runners(first_output(run), **view),
            exports.mel_preprocessing(mel) + Processing(after=_STEPS, facts=facts),
        )

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        mel = self.input.mel
        return summarise(network, (torch.zeros(1, mel.mels, mel.frames(self.input.length)),))
