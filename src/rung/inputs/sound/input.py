"""Sound as an input: batches of log mel spectrograms, with noise mixing and augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rung.core.graphs import GraphInput, Processing
from rung.core.records import Role, Shown
from rung.data.input_spec import InputSpec
from rung.data.media.listing import Listing
from rung.data.sound import augment
from rung.data.sound.decoding import decode
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import HOP_SECONDS, Mel
from rung.data.splits import Split
from rung.data.table import Table
from rung.inputs import file_dataset
from rung.inputs.sound import exports, noise
from rung.inputs.sound.clips import Clips, Spectrograms
from rung.inputs.sound.on_device import ClipStore, VariedClips
from rung.inputs.sound.preprocessing import Preprocessing
from rung.inputs.sound.reading import AudioDataset, reading_notes
from rung.nets.bins import evenly_spaced
from rung.settings import Recipe, Settings
from rung.targets.labels import Targets
from rung.task import BatchedInput, Examples, Extras, Input, Raw, State
from rung.training.transfer import defer

FRAMES_AT_ONCE = 6000
_AT_ONCE, _COMPARED = 32, 1000
_STRONGEST = {"speed": 0.3, "time_mask": 0.4, "frequency_mask": 0.4, "equalizer": 30.0}


def generator_of(generator: torch.Generator) -> np.random.Generator:
    """A NumPy generator seeded from a torch one."""
    return np.random.default_rng(int(torch.randint(1 << 62, (), generator=generator)))


@dataclass(frozen=True, eq=False)
class SoundInput(Input[Clips]):
    """Clips as the spectrograms of ``mel``. Only training knows the user's ``noise`` clips."""

    mel: Mel
    noise: tuple[np.ndarray, ...] = field(default=(), repr=False, kw_only=True)

    def spec(self) -> InputSpec:
        return InputSpec("sound")

    def roles(self) -> tuple[Role, ...]:
        mel = self.mel
        return (Role(f"clips at {mel.rate:,} Hz", "sound", f"as {mel.mels} mel bands"),)

    def with_noise(self, examples: Examples[Clips], train: np.ndarray) -> tuple[Self, Examples]:
        """Read the user's noise clips, and note if there are too few for ``train``."""
        rate, samples = self.mel.rate, examples.inputs.samples
        mixed = noise.Noise.read(self.settings, rate)
        share = self.settings.fixed().get("noise_share", noise.USUAL_SHARE)
        seconds = share * sum(len(samples[row]) for row in train) / rate
        notes = (*examples.notes, *mixed.notes, *noise.overuse(mixed.clips, rate, seconds))
        return replace(self, noise=mixed.clips), replace(examples, notes=notes)

    def usual(self) -> dict[str, Any]:
        """The default hyperparameters.

        Without the user's noise, a faint hiss hides which microphone a clip is from.
        """
        mix = (noise.USUAL_SHARE, (0.0, 20.0)) if self.noise else (0.5, (20.0, 50.0))
        return dict(zip(("noise_share", "snr"), mix, strict=True)) | {
            "norm": "batch",
            "init": "he",
            "speed": 0.15,
            "time_mask": 0.2,
            "frequency_mask": 0.2,
            "equalizer": 15.0,
        }

    def decoded(
        self, files: Listing, taken: Sequence[str], keep: Sequence[str], labelled: bool
    ) -> Examples[Clips]:
        """Decode a source other than training's."""
        waves = decode(files, self.mel.rate, self.settings)
        columns = file_dataset.other_columns([files.table], [*taken, *self.settings.drop])
        return Examples(
            Clips(waves.samples, self.mel, columns),
            files.ids,
            kept={name: files.table.cells[name] for name in keep},
            errors=waves.errors,
            notes=(*files.notes, *reading_notes(files, waves, labelled)),
        )

    def heard(
        self,
        clips: Clips,
        rows: np.ndarray,
        recipe: Recipe | None,
        device: str,
        rng: np.random.Generator,
    ) -> Spectrograms | VariedClips:
        """Spectrograms, with what ``recipe`` does to the samples. A GPU makes them in bulk."""
        if recipe is not None and device != "cpu":
            noises = self.noise or augment.synthetic_noise()
            if device not in clips.stores:
                clips.stores[device] = ClipStore([*clips.samples, *noises], device)
            return VariedClips(clips.stores[device], len(noises), clips.mel, rows, recipe, rng)
        if recipe is None or not augment.moves_samples(recipe):
            return Spectrograms([clips.levels(row) for row in rows])
        varied = [augment.augment_waveform(clips.samples[n], recipe, self.noise, rng) for n in rows]
        return Spectrograms(clips.mel.each(varied))

    def inference_size(self, device: str) -> int:
        return _AT_ONCE

    def uncached(self, examples: Examples[Clips]) -> Examples[Clips]:
        return examples.with_inputs(replace(examples.inputs, kept=None))

    def extras(self) -> Extras:
        return Extras(augmentation=self, mismatch_advice=self.against_mismatch)

    def metadata(self, examples: Examples[Clips], rows: np.ndarray) -> pd.DataFrame:
        return examples.inputs.properties(rows)

    def embed(self, examples: Examples[Clips], rows: np.ndarray) -> np.ndarray:
        return examples.inputs.sketches(rows)

    def preview(self, examples: Examples[Clips], rows: np.ndarray) -> list[Shown]:
        return [examples.inputs.shown(row) for row in rows]

    def more_augmentation(self, recipe: Recipe) -> dict[str, Any]:
        return {
            name: round(min(max(1.5 * getattr(recipe, name), most / 3), most), 3)
            for name, most in _STRONGEST.items()
        }

    def match_augmentation(
        self, examples: Examples[Clips], train: np.ndarray, dev: np.ndarray
    ) -> dict[str, Any]:
        sides = (rows[evenly_spaced(len(rows), _COMPARED)] for rows in (train, dev))
        return noise.match_noise(*(self.metadata(examples, rows) for rows in sides))

    def against_mismatch(self, examples: Examples[Clips], split: Split) -> str | None:
        if not self.match_augmentation(examples, split.train, split.dev):
            return None
        if self.noise:
            return "add more noise clips, from the places where dev was recorded"
        return (
            "record background noise like dev's, which is the noisier, and mix it into training "
            "with rung improve --noise-clips FOLDER"
        )


@dataclass(frozen=True)
class _Config:
    mel: Mel
    window: int
    loudness: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class ClipInput(SoundInput, BatchedInput[Clips]):
    """Whole clips, for a classifier or a regressor.

    ``window`` and ``loudness`` are as in ``Preprocessing``. Silence pads a short clip.
    """

    window: int
    loudness: tuple[float, float] | None = None

    @classmethod
    def fit(
        cls,
        raw: Raw[AudioDataset],
        examples: Examples,
        train: np.ndarray,
        target: Targets,
        settings: Settings,
    ) -> tuple[Self, Examples[Clips]]:
        mel, heads, truth = raw.content.mel, target.heads, examples.truth
        clips = raw.content.clips(mel, [*raw.targets, *settings.drop])
        fitted = Preprocessing.fit(clips, heads, truth, train, settings, raw.prior)
        examples = examples.with_inputs(clips, *fitted.losses(clips, heads, truth, train))
        return cls(settings, mel, fitted.window, fitted.loudness).with_noise(examples, train)

    def read(
        self, source: Any, target: Targets, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[Clips], Table]:
        files = file_dataset.list_new(SOUND, source, target, labelled, keep, self.settings)
        return self.decoded(files, target.names, keep, labelled), files.table

    def state(self) -> State:
        return State.of(_Config(self.mel, self.window, self.loudness))

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        config = state.config(_Config)
        return cls(settings, config.mel, config.window, config.loudness)

    def collate(
        self,
        data: Clips,
        rows: np.ndarray,
        recipe: Recipe | None,
        device: str,
        generator: torch.Generator,
    ) -> tuple[Any, ...]:
        """Spectrograms of one window, with a short clip near the middle and a long one cropped.

        Of a long clip, any part is as likely.
        """
        rng, window = generator_of(generator), self.window
        spectrograms = self.heard(data, rows, recipe, device, rng)
        spare = window - spectrograms.frames
        reach = np.maximum(recipe.time_shift / HOP_SECONDS, -spare / 2) if recipe else 0
        reach = np.minimum(reach, np.abs(spare) / 2 + np.minimum(window - spare, window) / 10)
        starts = np.floor(spare / 2 + reach * rng.uniform(-1, 1, len(rows))).astype(int)
        levels = spectrograms.stacked(starts, window)
        if recipe:
            lengths, mels = np.full(len(rows), window), self.mel.mels
            masks = augment.draw_masks(lengths, mels, window, recipe, rng)
            levels = defer(device, augment.spec_augment, levels, *masks)
        return (levels,)

    def typical_batch(self) -> tuple[Tensor, ...]:
        return (torch.zeros(1, self.mel.mels, self.window),)

    def export(self) -> tuple[Sequence[GraphInput], Processing]:
        step = (
            "Pad a clip of fewer than `least_frames` with `silence` at both ends, the odd frame "
            "last. rung cuts one of more than `most_frames` into even pieces, and takes the mean "
            "of their predictions before it calibrates."
        )
        facts = {"least_frames": self.window, "most_frames": FRAMES_AT_ONCE}
        steps = exports.mel_preprocessing(self.mel) + Processing((step,), facts=facts)
        return [exports.levels(self.mel)], steps
