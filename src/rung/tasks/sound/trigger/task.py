"""Trigger word (wake word) detection. An example is a long clip, with the word's end times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.core import progress
from rung.core.errors import RungError
from rung.core.graphs import ExportSpec
from rung.core.records import Finding, Layer, Shown
from rung.core.values import object_array
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import Mel
from rung.data.splits import Split
from rung.inputs import file_dataset
from rung.inputs.sound import noise
from rung.inputs.sound.clips import Clips
from rung.inputs.sound.reading import NEEDS_CLASSES, AudioDataset, check_settings
from rung.metrics import Decision
from rung.models import budgets, planning
from rung.nets.sound.networks import Spotter
from rung.nets.summary import summarise
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Plan, Raw, Sources, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.sound.base import OnSound, generator_of
from rung.tasks.sound.trigger import export, findings, reading, sources
from rung.tasks.sound.trigger.answers import Alarms
from rung.tasks.sound.trigger.mixer import SceneMixer
from rung.tasks.sound.trigger.objective import TriggerBatch, TriggerLoss, trigger_batch
from rung.tasks.sound.trigger.scenes import Scene, SceneSampler, Word, samples_of
from rung.tasks.sound.trigger.stream import Stream
from rung.training.batches import Batches, ShuffledBatches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext

MODELS = ("cnn",)
_UNUSED = (
    *NEEDS_CLASSES,
    "time",
    "folds",
    "label_smoothing",
    "time_shift",
    "refit",
    "final",
    "split_by",
    "entities",
)
_SHAPES = ((48,) * 5, (64,) * 5, (96,) * 5, (128,) * 5)


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``target`` is the column of labels, and ``length`` the samples of a scene.
    """

    mel: Mel
    answers: Alarms
    target: str
    length: int


class TriggerTask(OnSound[Schema]):
    """Find a word in a stream of sound, having learned from words mixed into background noise."""

    name: ClassVar[str] = "trigger"
    SCHEMA = Schema

    @property
    def answers(self) -> Alarms:
        return self.schema.answers

    @staticmethod
    def read(given: Sources, settings: Settings) -> Raw:
        check_settings(settings, "a trigger", MODELS, ())
        settings_checks.refuse(settings, _UNUSED, "a trigger")
        if settings.loss != "auto" or (settings.ensemble or 1) > 1:
            raise RungError(
                "A trigger is one network with its own loss: leave out loss and ensemble."
            )
        if settings.norm not in ("none", "batch"):
            raise RungError(f"With norm={settings.norm} a network hears the future. Use batch.")
        if (settings.clip_seconds or reading.CLIP_SECONDS) < reading.MIN_CLIP_SECONDS:
            raise RungError(
                f"A trigger needs clip_seconds of {reading.MIN_CLIP_SECONDS:g} or more."
            )
        main, (target, *_) = file_dataset.list_training(SOUND, given.data, settings)
        if target.casefold() == sources.TIMES:
            raise RungError(f"Recordings with times serve as --dev or --test. {reading.LAYOUT}")
        word = sources.word_of(main, target, settings)
        later = (sources.list_later(source, target, settings) for _, source in given.parts()[1:])
        dataset = AudioDataset.of(given, [main, *later], settings)
        backgrounds = noise.Noise.read(settings, dataset.waves.rate)
        raw = reading.raw_of(dataset, target, word, backgrounds, settings)
        return replace(raw, content=(*raw.content, target, word))

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        examples, backgrounds, target, word = raw.content
        mel, seconds = examples.inputs.mel, settings.clip_seconds or reading.CLIP_SECONDS
        schema = Schema(mel, Alarms(word), target, round(seconds * mel.rate))
        notes = noise.overuse(backgrounds, mel.rate, seconds * len(train))
        return cls(schema, settings, backgrounds), replace(examples, notes=tuple(notes))

    def clips(self, examples: Examples) -> Clips:
        return examples.inputs

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        if not labelled:
            return self.decoded(self.unlabelled(source, keep), (), keep, labelled)
        schema, settings = self.schema, self.settings.changed(sample_rate=self.schema.mel.rate)
        file_dataset.check_one_set(listing := sources.list_later(source, schema.target, settings))
        dataset = AudioDataset.of(
            Sources(source), [replace(listing, part=0 * listing.part)], settings
        )
        return reading.later_examples(
            dataset, schema.target, self.answers.word, schema.mel, settings
        )

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        rows = len(split.train)

        def values(shape: planning.Shape, epochs: float) -> dict[str, Any]:
            return self.usual() | {
                "model": MODELS[0],
                "channels": (shape[0] // 4, shape[0] // 2, shape[0] // 2),
                "batch_size": budgets.batch_size(rows // 4, 16) // 2,
                "learning_rate": 0.005,
                "dropout": 0.1,
                "noise_share": 0.9,
                "snr": (0.0, 30.0),
                "time_mask": 0.1,
            }

        schedule = planning.SizeSchedule(_SHAPES, values, rows, 80, 150, scoring_share=1.5)
        return planning.plan(self, schedule, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> nn.Module:
        return Spotter(self.schema.mel.mels, recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return TriggerLoss(network)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> TriggerBatch:
        """The examples as they are scored, cut to the length of a scene. Training has its own."""
        assert examples.truth is not None
        mel, length, rng = self.schema.mel, self.schema.length, generator_of(generator)
        sounds = [examples.inputs.samples[row][:length] for row in rows]
        return trigger_batch(mel, length, sounds, examples.truth[rows], None, device, rng)

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        """Each step lays the words of the job's scenes anew. Real recordings stay as they are."""
        sounds = examples.inputs.samples.sounds
        words = [w for row in job.rows if isinstance(sounds[row], Scene) for w in sounds[row].words]
        triggers, others = ([w.samples for w in words if w.is_trigger == is_it] for is_it in (1, 0))
        sampler = SceneSampler(
            triggers, others, self.noise, self.schema.length, self.schema.mel.rate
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
        return trigger_batch(self.schema.mel, sampler.length, sounds, truth, recipe, device, rng)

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
                    stream = Stream(network, self.schema.mel, device)
                    peaks = stream.hear(examples.inputs.samples[row], last=True)
                    predictions.append(
                        {"times": [t for t, _ in peaks], "scores": [s for _, s in peaks]}
                    )
                    progress.advance("Listening", len(predictions), len(rows))
            yield object_array(predictions)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        threshold = self.answers.decided(decision).threshold
        return export.export_spec(model[0].network, self.schema.mel, threshold)

    def reworded(self, finding: Finding, examples: Examples, split: Split) -> Finding:
        grouped = self.settings.group is not None
        return findings.restate_in_clips(finding, examples, split, self.answers.word, grouped)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        mel = self.schema.mel
        return summarise(network, (torch.zeros(1, mel.mels, mel.frames(self.schema.length)),))

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        """A scene's length is rung's own choice, so a recording of another is no shift."""
        return super().metadata(examples, rows).drop(columns="seconds")

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        truth = examples.truth
        return [examples.inputs.shown(n, () if truth is None else truth[n]["times"]) for n in rows]


TASK = legacy_task(TriggerTask)
