"""Sound as an input: batches of log mel spectrograms, with noise mixing and augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from rung.core.records import Role, Shown
from rung.data.input_spec import InputSpec
from rung.data.media.listing import Listing
from rung.data.sound import augment
from rung.data.sound.decoding import decode, resample
from rung.data.sound.medium import Recording
from rung.data.sound.spectrograms import Mel
from rung.data.splits import Split
from rung.inputs import file_dataset
from rung.inputs.sound import noise
from rung.inputs.sound.clips import Clips, Spectrograms
from rung.inputs.sound.on_device import ClipStore, VariedClips
from rung.inputs.sound.pretrained import ON_SPECTROGRAMS
from rung.inputs.sound.reading import reading_notes
from rung.nets.bins import evenly_spaced
from rung.nets.sound.hub import SpeechConfig
from rung.settings import Recipe
from rung.task import Examples, Extras, Input

_AT_ONCE, _COMPARED, _LOUDEST = 32, 1000, 1e6
_STRONGEST = {"speed": 0.3, "time_mask": 0.4, "frequency_mask": 0.4, "equalizer": 30.0}


def generator_of(generator: torch.Generator) -> np.random.Generator:
    """A NumPy generator seeded from a torch one."""
    return np.random.default_rng(int(torch.randint(1 << 62, (), generator=generator)))


@dataclass(frozen=True, eq=False)
class SoundInput(Input[Clips]):
    """Clips as the spectrograms of ``mel``, or as samples for a ``pretrained`` model.

    Only training knows the user's ``noise`` clips.
    """

    mel: Mel
    noise: tuple[np.ndarray, ...] = field(default=(), repr=False, kw_only=True)
    pretrained: SpeechConfig | None = field(default=None, repr=False, kw_only=True)

    def spec(self) -> InputSpec:
        return InputSpec("sound")

    def roles(self) -> tuple[Role, ...]:
        way = f"as {self.mel.mels} mel bands"
        if self.pretrained:
            way = f"through the pretrained {self.pretrained.name}"
        return (Role(f"clips at {self.mel.rate:,} Hz", "sound", way),)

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
        if self.pretrained:
            return {"noise_share": mix[0], "snr": mix[1]} if self.noise else {}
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

    def waveform(
        self, clips: Clips, row: int, recipe: Recipe | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        """A clip's samples, with what any ``recipe`` does to them."""
        if recipe is None or rng is None:
            return clips.samples[row]
        return augment.augment_waveform(clips.samples[row], recipe, self.noise, rng)

    def for_pretrained(self, samples: np.ndarray) -> np.ndarray:
        """The samples at the pretrained model's rate. A file of floats may hold any number."""
        assert self.pretrained is not None
        samples = np.nan_to_num(samples).clip(-_LOUDEST, _LOUDEST)
        return resample(Recording(samples, self.mel.rate), self.pretrained.rate)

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
            if not (self.pretrained and name in ON_SPECTROGRAMS)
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
