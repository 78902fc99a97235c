"""The base of the tasks on sound: spectrogram batches, noise mixing and augmentation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import nn

from rung.core.errors import RungError
from rung.core.records import Role, Shown
from rung.data.input_spec import InputSpec
from rung.data.media.listing import Listing
from rung.data.sound import augment
from rung.data.sound.decoding import decode
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import Mel
from rung.data.splits import Split
from rung.inputs import file_dataset
from rung.inputs.sound import noise
from rung.inputs.sound.clips import Clips, Spectrograms
from rung.inputs.sound.on_device import ClipStore, VariedClips
from rung.inputs.sound.reading import reading_notes
from rung.nets.bins import evenly_spaced
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, State, loop_trainer
from rung.task.model import subsample_dev
from rung.training.batches import Batches, ShuffledBatches, ordered_batches
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.memory import reuse_freed_memory

_WATCHED_BATCH, _MIN_WATCHED, _COMPARED = 32, 64, 1000
_STRONGEST = {"speed": 0.3, "time_mask": 0.4, "frequency_mask": 0.4, "equalizer": 30.0}


class Schema(Protocol):
    """A dataclass of plain data: all that a task has learned before its networks."""

    @property
    def mel(self) -> Mel: ...


S = TypeVar("S", bound=Schema)


def generator_of(generator: torch.Generator) -> np.random.Generator:
    """A NumPy generator seeded from a torch one."""
    return np.random.default_rng(int(torch.randint(1 << 62, (), generator=generator)))


@dataclass(frozen=True, eq=False)
class OnSound(ABC, Generic[S]):
    """The base of the tasks whose input is a mel spectrogram.

    ``noise`` has the user's clips, and is known only while training.
    """

    SCHEMA: ClassVar[type]

    schema: S
    settings: Settings
    noise: tuple[np.ndarray, ...] = field(default=(), repr=False)

    @abstractmethod
    def network(self, recipe: Recipe) -> nn.Module: ...

    @abstractmethod
    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module: ...

    @abstractmethod
    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Any: ...

    @abstractmethod
    def clips(self, examples: Examples) -> Clips: ...

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(cls.SCHEMA).validate_python(state.data), settings)

    def state(self) -> State:
        return State(TypeAdapter[Any](self.SCHEMA).dump_python(self.schema, mode="json"))

    def input_spec(self) -> InputSpec:
        return InputSpec("sound")

    def roles(self) -> tuple[Role, ...]:
        mel = self.schema.mel
        return (Role(f"clips at {mel.rate:,} Hz", "sound", f"as {mel.mels} mel bands"),)

    def with_noise(self, examples: Examples, train: np.ndarray) -> tuple[Self, Examples]:
        """Read the user's noise clips, and note if there are too few for ``train``."""
        rate, samples = self.schema.mel.rate, self.clips(examples).samples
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
    ) -> Examples:
        """Decode a source other than training's. The examples' ``inputs`` are its ``Clips``."""
        waves = decode(files, self.schema.mel.rate, self.settings)
        columns = file_dataset.other_columns([files.table], [*taken, *self.settings.drop])
        return Examples(
            Clips(waves.samples, self.schema.mel, columns),
            files.ids,
            kept={name: files.table.cells[name] for name in keep},
            errors=waves.errors,
            notes=(*files.notes, *reading_notes(files, waves, labelled)),
        )

    def unlabelled(self, source: Any, keep: Sequence[str]) -> Listing:
        return file_dataset.list_unlabelled(SOUND, source, keep, self.settings)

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

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        return self.network(job.recipe)

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        load = partial(self.batch, examples, job.recipe, device)
        return ShuffledBatches(job.rows, job.recipe.batch_size, job.seed, load)

    def dev_batches(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        return ordered_batches(rows, _WATCHED_BATCH, partial(self.batch, examples, None, device))

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        reuse_freed_memory()
        return loop_trainer(self, examples, train_context, subsample_dev(jobs, _MIN_WATCHED))

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        raise RungError("Only classes and numbers have an adversarial score.")

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        batch = self.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return self.clips(examples).properties(rows)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return self.clips(examples).sketches(rows)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return [self.clips(examples).shown(row) for row in rows]

    def more_augmentation(self, recipe: Recipe) -> dict[str, Any]:
        return {
            name: round(min(max(1.5 * getattr(recipe, name), most / 3), most), 3)
            for name, most in _STRONGEST.items()
        }

    def match_augmentation(
        self, examples: Examples, train: np.ndarray, dev: np.ndarray
    ) -> dict[str, Any]:
        sides = (rows[evenly_spaced(len(rows), _COMPARED)] for rows in (train, dev))
        return noise.match_noise(*(self.metadata(examples, rows) for rows in sides))

    def against_mismatch(self, examples: Examples, split: Split) -> str | None:
        if not self.match_augmentation(examples, split.train, split.dev):
            return None
        if self.noise:
            return "add more noise clips, from the places where dev was recorded"
        return (
            "record background noise like dev's, which is the noisier, and mix it into training "
            "with rung improve --noise-clips FOLDER"
        )
