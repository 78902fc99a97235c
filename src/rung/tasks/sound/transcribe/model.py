"""A recogniser from scratch: convolutions and a recurrent network, trained with CTC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.core import progress
from rung.core.errors import RungError, listing
from rung.core.graphs import ExportSpec, Graph, Processing, as_module
from rung.core.records import Finding, Layer
from rung.core.values import object_array
from rung.data.sound import augment
from rung.data.sound.spectrograms import HOP_SECONDS
from rung.data.splits import Split
from rung.data.text.tokens import Vocabulary
from rung.inputs.sound import exports
from rung.inputs.sound.input import generator_of
from rung.inputs.sound.speech import SpeechInput
from rung.inputs.text.exports import decoding_steps
from rung.metrics import Decision
from rung.models import budgets, planning
from rung.models.planner import Planner, Shape
from rung.nets.sound import ctc
from rung.nets.sound.networks import Transcriber
from rung.nets.summary import summarise
from rung.settings import Recipe
from rung.task import Ensemble, Examples, Model, Plan, Raw, State
from rung.tasks.sound.transcribe.transcripts import Transcripts
from rung.training.devices import inference_on
from rung.training.jobs import TrainContext
from rung.training.padding import bucket
from rung.training.transfer import defer, to_device

_SHAPES = ((64,), (96,), (96, 96), (128, 128), (192, 192), (256,) * 3, (384,) * 4)
_MARGIN = 4
"""Frames of silence on each side of a clip."""
_LONGEST_TRAINED, _FRAMES_A_BATCH, _WORST_LOSS = 120, 4000, 100.0
_PADDING = (
    "Put `margin` columns of `silence` at each end. The clips of a batch must be of one length: "
    "the network hears any padding."
)
SEARCH_STEP = (
    "Take the likeliest token of `log_probabilities` at each step, merge repeats, and then drop "
    "the blank, 0. That is rung's `beam_width=1`. Its own is CTC's prefix beam search, which keeps "
    "`beam_width` texts."
)


@dataclass(frozen=True, eq=False)
class Utterances:
    """A batch of clips with transcripts.

    A clip has ``counts`` of its ``tokens`` [n, k]. The length is their sum.
    """

    inputs: tuple[Any, Tensor]
    tokens: Tensor
    counts: Tensor

    def __len__(self) -> int:
        return max(int(self.counts.sum()), 1)


class CtcLoss(nn.Module):
    """CTC's loss for each token. A clip that a change of speed has made too short has none."""

    capturable = True

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Utterances) -> dict[str, Tensor]:
        logs, frames = self.network(*batch.inputs)
        if logs.is_cpu:
            sizes = frames, batch.counts
            losses = F.ctc_loss(logs.transpose(0, 1), batch.tokens, *sizes, ctc.BLANK, "none", True)
        else:
            losses = ctc.ctc_loss(logs, frames, batch.tokens, batch.counts)
        return {"loss": losses.where(batch.counts > 0, 0).sum() / batch.counts.sum().clamp(min=1)}


def mark_trainable(
    raw: Raw, examples: Examples, faults: dict[str, np.ndarray]
) -> tuple[Examples, list[Finding]]:
    """The examples with only the clips that have none of ``faults`` trainable, and the findings."""
    notes, trainable = [], raw.usable.copy()
    for fault, mask in faults.items():
        trainable[mask] = False
        if len(ids := examples.ids[mask & raw.usable & (raw.given == 0)]):
            message = f"{len(ids):,} clips {fault}, and do not train: {listing(ids, 3)}."
            advice = "Check that they are the right files, and cut long ones into sentences."
            notes.append(Finding("input", "warning", raw.targets[0], message, advice))
    return examples.with_inputs(replace(examples.inputs, trainable=trainable), *notes), notes


@dataclass(frozen=True)
class _Config:
    """The network halves the frames ``halvings`` times. ``typical`` is a clip's mean frames."""

    halvings: int
    typical: int


@dataclass(frozen=True, eq=False)
class CtcModel(Model[SpeechInput, Transcripts]):
    """A ``Transcriber`` on spectrograms. The examples' ``labels`` are their transcripts' tokens."""

    min_dev_rows = 64

    config: _Config

    @property
    def vocabulary(self) -> Vocabulary:
        assert self.input.vocabulary is not None
        return self.input.vocabulary

    @classmethod
    def fit(
        cls,
        raw: Raw,
        examples: Examples,
        train: np.ndarray,
        input: SpeechInput,
        target: Transcripts,
    ) -> tuple[Self, Examples]:
        assert examples.truth is not None and input.vocabulary is not None
        tokens = input.vocabulary.encode(list(examples.truth))
        frames = examples.inputs.frames + 2 * _MARGIN
        needed = np.array([ctc.frames_needed(tokens[row]) for row in range(len(frames))])
        # Fewer frames train faster, as long as nearly every token has two.
        halvings = 2 if np.quantile(frames[train] / needed[train], 0.05) >= 8 else 1
        halvings = min(halvings, len(input.settings.channels))
        faults = {
            "have a transcript too long for their sound": -(-frames // 2**halvings) < needed,
            f"last over {_LONGEST_TRAINED} s": frames > _LONGEST_TRAINED / HOP_SECONDS,
        }
        examples, notes = mark_trainable(raw, replace(examples, labels=tokens), faults)
        if not len(rows := input.units(examples.inputs, train)):
            raise RungError(f"No clip can be trained on. {notes[0].message} {notes[0].advice}")
        config = _Config(halvings, round(frames[rows].mean()))
        return cls(input, target, None, config), examples

    def encode(self, examples: Examples) -> Examples:
        texts = [""] * len(examples.ids) if examples.truth is None else list(examples.truth)
        return replace(examples, labels=self.vocabulary.encode(texts))

    def state(self) -> State:
        return State.of(self.config)

    @classmethod
    def restore(
        cls, state: State, input: SpeechInput, target: Transcripts, module: nn.Module | None
    ) -> Self:
        return cls(input, target, module, state.config(_Config))

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        rows, typical = len(split.train), self.config.typical

        def values(shape: Shape, epochs: float) -> dict[str, Any]:
            largest = int(np.clip(_FRAMES_A_BATCH / typical, 4, 32))
            return self.input.usual() | {
                "model": "lstm",
                "channels": (16, 32, 32) if shape[0] < 192 else (32, 64, 64),
                "batch_size": budgets.batch_size(rows // 4, largest),
                "learning_rate": 0.005,
                "dropout": 0.1,
                "time_shift": 0.1,
            }

        sizes = planning.SizeSchedule(_SHAPES, values, rows, 15, 60, 50 * rows * typical, 2.5, 2)
        planner = Planner(self, examples, split, seconds, train_context)
        return planner.plan(planning.sequence_schedule(sizes, self.settings))

    def network(self, recipe: Recipe) -> nn.Module:
        mels, tokens = self.input.mel.mels, len(self.vocabulary)
        return Transcriber(mels, tokens, self.config.halvings, recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return CtcLoss(network)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        units: np.ndarray,
        generator: torch.Generator,
    ) -> Utterances:
        count, rng = len(units), generator_of(generator)
        rounded = bucket if device != "cpu" else lambda size, smallest=1: size
        rows = np.resize(units, rounded(count, 1))  # The clips that fill a bucket have no tokens.
        spectrograms = self.input.heard(examples.inputs, rows, recipe, device, rng)
        shift = round(recipe.time_shift / HOP_SECONDS) if recipe else 0
        starts = _MARGIN + rng.integers(shift + 1, size=len(rows))
        lengths = starts + spectrograms.frames + _MARGIN
        levels = spectrograms.stacked(starts, frames := rounded(int(lengths.max())))
        if recipe:
            masks = augment.draw_masks(lengths, self.input.mel.mels, frames, recipe, rng)
            levels = defer(device, augment.spec_augment, levels, *masks)
        tokens, counts = examples.labels.padded(rows), examples.labels.lengths[rows]
        tokens = np.pad(tokens, ((0, 0), (0, rounded(tokens.shape[1]) - tokens.shape[1])))
        counts[count:] = 0
        return Utterances(
            (levels, torch.from_numpy(lengths)), *map(torch.from_numpy, (tokens, counts))
        )

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        trainable = self.input.units(examples.inputs, rows)
        rows = (trainable if len(trainable) else rows)[:32]
        batch = self.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        """One clip at a time, so that no answer depends on another's padding."""
        for network in networks:
            predictions = []
            with inference_on(network, device):
                for row in rows:
                    batch = self.batch(examples, None, "cpu", np.array([row]), torch.Generator())
                    logs = network(*to_device(batch.inputs, device))[0][0].cpu()
                    true = batch.tokens[0, : batch.counts[0]]
                    predictions.append(self._decode(logs.nan_to_num(-_WORST_LOSS), true))
                    progress.advance("Transcribing", len(predictions), len(rows))
            yield object_array(predictions)

    def _decode(self, logs: Tensor, true: Tensor) -> dict[str, Any]:
        tokens = ctc.decode(logs.numpy(), self.settings.beam_width)
        text = " ".join(self.vocabulary.decode(tokens).split())
        answer = {"text": text, "log_probability": log_probability(logs, torch.tensor(tokens))}
        if len(true):
            answer["loss"] = min(-log_probability(logs, true) / len(true), _WORST_LOSS)
        return answer

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        mel, facts = self.input.mel, {"margin": _MARGIN, "beam_width": self.settings.beam_width}
        steps = exports.mel_preprocessing(mel) + Processing((_PADDING,), (SEARCH_STEP,), facts)
        inputs = (exports.levels(mel),)
        return ExportSpec(
            (Graph("model", model[0].network, inputs, ("log_probabilities",), _whole),),
            lambda run: as_module(lambda levels, lengths: run(levels)),
            steps + decoding_steps(self.vocabulary, "vocabulary"),
        )

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        mels, frames = self.input.mel.mels, self.config.typical
        return summarise(network, (torch.zeros(1, mels, frames), torch.tensor([frames])))


def _whole(network: nn.Module, levels: Tensor) -> Tensor:
    return network(levels, torch.full((levels.shape[0],), levels.shape[2], dtype=torch.long))[0]


def log_probability(logs: Tensor, tokens: Tensor) -> float:
    """The log probability of a text, over all of its paths."""
    sizes = torch.tensor(len(logs)), torch.tensor(len(tokens))
    return -float(F.ctc_loss(logs, tokens.long(), *sizes, ctc.BLANK, "sum"))
