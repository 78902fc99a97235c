"""Audio classification and regression: a CNN on log-mel spectrograms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from rung.core.graphs import ExportSpec, Processing
from rung.core.records import Layer
from rung.data.file_groups import Files
from rung.data.media.layouts import LABEL_COLUMNS
from rung.data.media.listing import Listing
from rung.data.sound import augment
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import HOP_SECONDS, Mel
from rung.data.splits import Split
from rung.inputs import file_dataset
from rung.inputs.sound import exports
from rung.inputs.sound.augmenting import safe_values
from rung.inputs.sound.clips import Clips, stack_spectrograms
from rung.inputs.sound.preprocessing import Preprocessing
from rung.inputs.sound.reading import TRANSCRIPTS, AudioDataset, check_settings
from rung.metrics import Decision
from rung.models import budgets, planning
from rung.models.ensemble_export import ensemble_export_spec
from rung.nets.sound.networks import ClipNet
from rung.nets.summary import summarise
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.targets.labelled import new_examples
from rung.targets.labels import Targets
from rung.targets.structured import inference_on
from rung.task import Ensemble, Examples, Plan, Raw, Sources
from rung.tasks.sound.base import OnSound, generator_of
from rung.training.batches import Batch
from rung.training.jobs import TrainContext
from rung.training.objective import SupervisedLoss
from rung.training.transfer import defer

MODELS = ("cnn",)
_SHAPES = ((64, 64, 64), (96, 96, 96), (128, 128, 128), (192,) * 4, (256,) * 4)
_FRAMES_AT_ONCE = 6000


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``window`` and ``loudness`` are as in ``Preprocessing``. Silence pads a short clip.
    """

    mel: Mel
    answers: Targets
    window: int
    loudness: tuple[float, float] | None = None


class AudioTask(OnSound[Schema]):
    """Predict classes or numbers from clips."""

    name: ClassVar[str] = "audio"
    SCHEMA = Schema

    @property
    def answers(self) -> Targets:
        return self.schema.answers

    @staticmethod
    def list_training(source: Any, settings: Settings) -> tuple[Listing, list[str]]:
        """List the training clips, decoding none, and name their targets."""
        return file_dataset.list_training(SOUND, source, settings, (LABEL_COLUMNS, TRANSCRIPTS))

    @classmethod
    def read(
        cls, sources: Sources, settings: Settings, listed: tuple[Listing, list[str]] | None = None
    ) -> Raw:
        """Read the clips. ``listed`` is the result of ``list_training``, if that has been run."""
        main, names = listed or cls.list_training(sources.data, settings)
        check_settings(settings, "classes or numbers", MODELS, ())
        typed = file_dataset.typed_like(main.table, names, settings)
        later = (
            file_dataset.list_labelled(SOUND, source, names, typed)
            for _, source in sources.parts()[1:]
        )
        dataset = AudioDataset.of(sources, [main, *later], settings, speech=False)
        tables = [listing.table for listing in dataset.listings]
        raw = labelled.raw_examples((dataset, names), tables, names, dataset.given, settings)
        notes = tuple(dict.fromkeys((*dataset.notes, *raw.notes)))
        return replace(
            raw,
            usable=raw.usable & dataset.kept,
            digests=dataset.waves.digests,
            notes=notes,
            files=Files(dataset.whole.ids, dataset.waves.samples),
        )

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        dataset, names = raw.content
        mel, tables = dataset.mel, [listing.table for listing in dataset.listings]
        clips = dataset.clips(mel, [*names, *settings.drop])
        examples = Examples(clips, dataset.whole.ids, errors=dataset.waves.errors)
        answers, examples = labelled.prepare_examples(tables, names, train, examples, settings)
        fitted = Preprocessing.fit(clips, answers.heads, examples.truth, train, settings, raw.prior)
        losses = fitted.losses(clips, answers.heads, examples.truth, train)
        examples = replace(examples, notes=(*examples.notes, *losses))
        return cls(Schema(mel, answers, fitted.window, fitted.loudness), settings).with_noise(
            examples, train
        )

    def clips(self, examples: Examples) -> Clips:
        return examples.inputs.values

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        names = [target.name for target in self.answers.targets]
        if labelled:
            settings = file_dataset.typed_as(self.answers.targets, self.settings)
            file_dataset.check_one_set(
                listing := file_dataset.list_labelled(SOUND, source, names, settings)
            )
        else:
            listing = self.unlabelled(source, keep)
        examples, table = (
            self.decoded(listing, names, keep, labelled),
            replace(listing.table, notes=()),
        )
        return new_examples(self.answers, table, examples, labelled, self.settings)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        rows, clips = budgets.training_rows(split), self.clips(examples)
        usual = safe_values(self.usual(), clips, self.answers.heads, examples.truth, split.train)

        def values(shape: planning.Shape, epochs: float) -> dict[str, Any]:
            return usual | {
                "model": MODELS[0],
                "channels": (shape[0] // 4, shape[0] // 2, shape[0] // 2),
                "batch_size": budgets.batch_size(rows // 2, 64),
                "learning_rate": 0.005,
                "dropout": 0.1,
                "label_smoothing": 0.1 * any(head.width > 2 for head in self.answers.heads),
                "time_shift": 0.1,
            }

        schedule = planning.SizeSchedule(
            _SHAPES, values, rows, 60, 80, 2000 * rows, scoring_share=2
        )
        return planning.plan(self, schedule, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> nn.Module:
        return ClipNet(self.schema.mel.mels, self.answers.outputs, recipe, self.schema.loudness)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return SupervisedLoss(network, self.answers.heads, recipe)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Batch:
        """Spectrograms of one window, with a short clip near the middle and a long one cropped.

        Of a long clip, any part is as likely.
        """
        rng, window = generator_of(generator), self.schema.window
        spectrograms = self.heard(self.clips(examples), rows, recipe, device, rng)
        spare = window - spectrograms.frames
        reach = np.maximum(recipe.time_shift / HOP_SECONDS, -spare / 2) if recipe else 0
        reach = np.minimum(reach, np.abs(spare) / 2 + np.minimum(window - spare, window) / 10)
        starts = np.floor(spare / 2 + reach * rng.uniform(-1, 1, len(rows))).astype(int)
        levels = spectrograms.stacked(starts, window)
        if recipe:
            lengths, mels = np.full(len(rows), window), self.schema.mel.mels
            masks = augment.draw_masks(lengths, mels, window, recipe, rng)
            levels = defer(device, augment.spec_augment, levels, *masks)
        return examples.inputs.host_batch((levels,), rows)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        clips = self.clips(examples)
        for network in networks:
            with inference_on(network, device):
                predictions = [
                    self._predict_clip(network, clips.levels(row), device) for row in rows
                ]
            yield np.vstack(
                [self.answers.decode(torch.empty(0, self.answers.outputs)), *predictions]
            )

    def _predict_clip(self, network: nn.Module, levels: Tensor, device: str) -> np.ndarray:
        """Predict for a clip in one piece, or else minute by minute.

        Predictions are averaged over the pieces as over an ensemble, so the order of the two means
        does not matter.
        """
        frames = max(levels.shape[1], self.schema.window)
        levels = stack_spectrograms([levels], [(frames - levels.shape[1]) // 2], frames).to(device)
        pieces = levels.tensor_split(math.ceil(frames / _FRAMES_AT_ONCE), dim=2)
        return self.answers.decode(torch.cat([network(piece) for piece in pieces])).mean(0)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        step = (
            "Pad a clip of fewer than `least_frames` with `silence` at both ends, the odd frame "
            "last. rung cuts one of more than `most_frames` into even pieces, and takes the mean "
            "of their predictions before it calibrates."
        )
        facts = {"least_frames": self.schema.window, "most_frames": _FRAMES_AT_ONCE}
        mel, answers = self.schema.mel, self.answers.decided(decision)
        outside = exports.mel_preprocessing(mel) + Processing((step,), facts=facts)
        return ensemble_export_spec(model, answers, [exports.levels(mel)], outside)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        """The attack is on the spectrogram, in decibels."""
        return labelled.predict_attacked(self, model, examples, rows, device)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, (torch.zeros(1, self.schema.mel.mels, self.schema.window),))

    def uncached(self, examples: Examples) -> Examples:
        clips = replace(self.clips(examples), kept=None)
        return replace(examples, inputs=replace(examples.inputs, values=clips))
