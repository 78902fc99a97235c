"""Whole clips as the input of a classifier: spectrograms, or samples for a speech encoder."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rung.core.graphs import BATCH, Axis, GraphInput, Processing
from rung.data.sound import augment
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import HOP_SECONDS, Mel
from rung.data.table import Table
from rung.inputs import file_dataset
from rung.inputs.pretrained import PretrainedInput
from rung.inputs.sound import exports
from rung.inputs.sound.clips import Clips, stack_spectrograms
from rung.inputs.sound.input import SoundInput, generator_of
from rung.inputs.sound.preprocessing import Preprocessing
from rung.inputs.sound.pretrained import ON_SPECTROGRAMS, ModelChoice
from rung.inputs.sound.reading import AudioDataset
from rung.nets.hub import below, storable_state
from rung.nets.sound.backbone import SoundBackbone
from rung.nets.sound.hub import SpeechConfig
from rung.settings import Recipe, Settings
from rung.targets.labels import Targets
from rung.task import Examples, Raw, State, settings_checks
from rung.training.batches import by_length
from rung.training.transfer import defer

MODELS = ("cnn",)
FRAMES_AT_ONCE = 6000
_BLOCK_FRAMES, _BLOCKS_A_PIECE, _BLOCKS_AT_ONCE = 10, 100, 300
"""An encoder hears a clip as whole blocks of 0.1 s, in even pieces of up to 10 s."""
CHOICE = ModelChoice(
    "openai/whisper-tiny",
    SpeechConfig.of_encoder,
    MODELS,
    (*ON_SPECTROGRAMS, *settings_checks.PERTURBATIONS),
    "With up to a few thousand clips, that usually makes more errors, and takes longer.",
)
_PIECES = (
    "Take the channels' mean, as floats from -1 to 1, and resample it to `rate` and then to "
    "`encoder_rate`. rung uses soxr. Count the blocks of `block` samples that cover the clip, and "
    "one more. Share them among the fewest pieces of at most `most_blocks`, rounding up, and fill "
    "the last piece with zeros. That is `samples`.",
)
_LEVELS = "`levels` is of the clip at `rate`, padded with `silence` to 10 frames for each block."


@dataclass(frozen=True, eq=False)
class ClipFiles:
    """The clips of all sources, and the ``pretrained`` model that is to hear them, if any."""

    dataset: AudioDataset
    pretrained: SpeechConfig | None


@dataclass(frozen=True)
class _Config:
    mel: Mel
    window: int
    loudness: tuple[float, float] | None = None
    pretrained: SpeechConfig | None = None


@dataclass(frozen=True, eq=False)
class ClipInput(SoundInput, PretrainedInput[Clips]):
    """Whole clips, for a classifier or a regressor.

    ``window`` and ``loudness`` are as in ``Preprocessing``. Silence pads a short clip. With a
    ``pretrained`` model, the backbone is its encoder.
    """

    window: int
    loudness: tuple[float, float] | None = None

    @classmethod
    def fit(
        cls,
        raw: Raw[ClipFiles],
        examples: Examples,
        train: np.ndarray,
        target: Targets,
        settings: Settings,
    ) -> tuple[Self, Examples[Clips]]:
        dataset, pretrained, prior = raw.content.dataset, raw.content.pretrained, raw.prior
        mel, heads, truth = dataset.mel, target.heads, examples.truth
        clips = dataset.clips(mel, [*raw.targets, *settings.drop])
        fitted = Preprocessing.fit(clips, heads, truth, train, settings, prior)
        losses = fitted.losses(clips, heads, truth, train, pretrained is None)
        input = cls(settings, mel, fitted.window, fitted.loudness, pretrained=pretrained)
        input, examples = input.with_noise(examples.with_inputs(clips, *losses), train)
        if pretrained is None:
            return input, examples
        backbone = input._fresh_backbone()
        if prior and prior.agrees(settings, "model", "pretrained"):
            backbone.encoder.load_state_dict(below(prior.state.tensors, "encoder."))
        else:
            pretrained.load_into(backbone.encoder, download=prior is None)
        return replace(input, backbone=backbone).fit_features(examples, train), examples

    @property
    def _high_bands(self) -> int:
        assert self.pretrained is not None
        return self.mel.bands_above(0.475 * self.pretrained.rate)

    @property
    def needs_levels(self) -> bool:
        """Whether the clips hold anything that the encoder does not hear."""
        return bool(self._high_bands or self.loudness)

    def _fresh_backbone(self) -> SoundBackbone:
        assert self.pretrained is not None
        return SoundBackbone(self.pretrained, self._high_bands, self.loudness is not None)

    def read(
        self, source: Any, target: Targets, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[Clips], Table]:
        files = file_dataset.list_new(SOUND, source, target, labelled, keep, self.settings)
        return self.decoded(files, target.names, keep, labelled), files.table

    def state(self) -> State:
        weights = storable_state(self.backbone) if self.backbone else {}
        return State.of(_Config(self.mel, self.window, self.loudness, self.pretrained), weights)

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        config = state.config(_Config)
        input = cls(
            settings, config.mel, config.window, config.loudness, pretrained=config.pretrained
        )
        if config.pretrained is None:
            return input
        (backbone := input._fresh_backbone()).load_state_dict(state.tensors)
        return replace(input, backbone=backbone)

    def cache_key(self, data: Clips) -> tuple[Sequence[Any], object]:
        assert self.pretrained is not None
        return [data.samples], (self.mel, self.loudness is None, self.pretrained.extractor)

    def lengths(self, data: Clips) -> np.ndarray | None:
        return data.frames[None] if self.pretrained else None

    def inference_groups(self, data: Clips, units: np.ndarray, device: str) -> Iterator[np.ndarray]:
        """An encoder hears any padding, so its batches hold clips of one number of blocks."""
        if self.pretrained is None:
            yield from super().inference_groups(data, units, device)
            return
        blocks = _blocks(data.frames[units])
        for count in np.unique(blocks):
            places = np.flatnonzero(blocks == count)
            yield from (places[some] for some in by_length(blocks[places], _BLOCKS_AT_ONCE))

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
        if self.pretrained:
            clips = [self.waveform(data, row, recipe, rng) for row in rows]
            size = window * self.mel.hop
            if recipe:
                clips = [
                    clip[rng.integers(max(len(clip) - size, 0) + 1) :][:size] for clip in clips
                ]
            return self._encoder_inputs(clips)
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

    @property
    def _block(self) -> int:
        """The samples of one block, at the encoder's rate."""
        assert self.pretrained is not None
        return round(_BLOCK_FRAMES * HOP_SECONDS * self.pretrained.rate)

    def _encoder_inputs(self, clips: Sequence[np.ndarray]) -> tuple[Tensor, ...]:
        blocks = int(_blocks(self.mel.frames(max(map(len, clips)))))
        pieces = math.ceil(blocks / _BLOCKS_A_PIECE)
        samples = torch.zeros(len(clips), pieces * math.ceil(blocks / pieces) * self._block)
        for padded, clip in zip(samples, clips, strict=True):
            resampled = self.for_pretrained(clip)[: len(padded)]
            padded[: len(resampled)] = torch.from_numpy(resampled)
        samples = samples.unflatten(1, (pieces, -1))
        if not self.needs_levels:
            return (samples,)
        each = [self.mel(clip) for clip in clips]
        return samples, stack_spectrograms(each, [0] * len(each), blocks * _BLOCK_FRAMES)

    def typical_batch(self) -> tuple[Tensor, ...]:
        if self.pretrained:
            return self._encoder_inputs([np.zeros(self.window * self.mel.hop, np.float32)])
        return (torch.zeros(1, self.mel.mels, self.window),)

    def export(self) -> tuple[Sequence[GraphInput], Processing]:
        if self.pretrained:
            return self._encoder_export(self.pretrained.rate)
        step = (
            "Pad a clip of fewer than `least_frames` with `silence` at both ends, the odd frame "
            "last. rung cuts one of more than `most_frames` into even pieces, and takes the mean "
            "of their predictions before it calibrates."
        )
        facts = {"least_frames": self.window, "most_frames": FRAMES_AT_ONCE}
        steps = exports.mel_preprocessing(self.mel) + Processing((step,), facts=facts)
        return [exports.levels(self.mel)], steps

    def _encoder_export(self, rate: int) -> tuple[Sequence[GraphInput], Processing]:
        block = self._block
        length = Axis("samples", 3 * block, block, _BLOCKS_A_PIECE * block)
        samples = GraphInput("samples", (BATCH, Axis("pieces", 2), length))
        facts = {"rate": self.mel.rate, "encoder_rate": rate, "block": block}
        steps = Processing(_PIECES, facts=facts | {"most_blocks": _BLOCKS_A_PIECE})
        if not self.needs_levels:
            return [samples], steps
        steps += Processing((_LEVELS,)) + exports.mel_preprocessing(self.mel)
        return [samples, exports.levels(self.mel)], steps


def _blocks(frames: Any) -> np.ndarray:
    """The blocks that cover so many frames, and one of silence, in which the sound can end."""
    return -(-np.asarray(frames) // _BLOCK_FRAMES) + 1
