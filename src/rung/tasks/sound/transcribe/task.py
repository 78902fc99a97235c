"""Speech recognition with CTC. An example is a clip with its transcript."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.core import progress
from rung.core.errors import RungError, listing
from rung.core.graphs import ExportSpec
from rung.core.records import Finding, Layer, Role
from rung.core.values import object_array
from rung.data.file_groups import Files
from rung.data.media.layouts import LABEL_COLUMNS
from rung.data.media.listing import Listing
from rung.data.sound import augment
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import HOP_SECONDS, Mel
from rung.data.splits import Split
from rung.data.text.sequences import Tokenised
from rung.data.text.tokens import Vocabulary
from rung.inputs import file_dataset
from rung.inputs.sound.clips import Clips
from rung.inputs.sound.reading import NEEDS_CLASSES, TRANSCRIPTS, AudioDataset, check_settings
from rung.metrics import Decision
from rung.models import budgets, planning
from rung.nets.sound import ctc
from rung.nets.sound.networks import Transcriber
from rung.nets.summary import summarise
from rung.nets.text.cells import CELLS
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.targets.labelled import groups, missing_label_notes
from rung.task import Ensemble, Examples, Plan, Raw, Sources, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.sound.base import OnSound, generator_of
from rung.tasks.sound.transcribe import export, transcripts
from rung.tasks.sound.transcribe.objective import CtcLoss, Utterances
from rung.tasks.sound.transcribe.transcripts import Transcripts
from rung.training.batches import Batches, BucketedBatches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext
from rung.training.padding import bucket
from rung.training.transfer import defer, to_device

_TEXT_SETTINGS = ("tokens", "vocabulary", "lowercase", "bidirectional", "truncate", "beam_width")
_SHAPES = ((64,), (96,), (96, 96), (128, 128), (192, 192), (256,) * 3, (384,) * 4)
_MARGIN = 4
"""Frames of silence on each side of a clip."""
_LONGEST_TRAINED, _FRAMES_A_BATCH, _WORST_LOSS = 120, 4000, 100.0


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    The network halves the frames ``halvings`` times. ``typical`` is a clip's mean frames.
    """

    mel: Mel
    answers: Transcripts
    vocabulary: Vocabulary
    halvings: int
    typical: int


@dataclass(frozen=True, eq=False)
class Speech:
    """Clips with the tokens of their transcripts. Only those that are ``fit`` train."""

    clips: Clips
    tokens: Tokenised
    fit: np.ndarray

    @cached_property
    def frames(self) -> np.ndarray:
        return np.array([self.clips.mel.frames(len(samples)) for samples in self.clips.samples])


class TranscribeTask(OnSound[Schema]):
    """Predict a clip's transcript."""

    name: ClassVar[str] = "transcribe"
    SCHEMA = Schema

    @property
    def answers(self) -> Transcripts:
        return self.schema.answers

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        check_settings(settings, "transcripts", CELLS, _TEXT_SETTINGS)
        unused = (*NEEDS_CLASSES, "time", "positive", "folds", "clip_seconds", "label_smoothing")
        settings_checks.refuse(settings, unused, "transcripts")
        if settings.loss != "auto" or (settings.ensemble or 1) > 1:
            raise RungError("A transcriber is one network with CTC: leave out loss and ensemble.")
        usual = (TRANSCRIPTS, LABEL_COLUMNS)
        main, (name, *others) = file_dataset.list_training(SOUND, sources.data, settings, usual)
        if others:
            raise RungError("A transcriber has one target: the column of transcripts.")
        later = (_list_clips(source, name, settings) for _, source in sources.parts()[1:])
        dataset = AudioDataset.of(sources, [main, *later], settings)
        tables = [files.table for files in dataset.listings]
        texts_by_source = [
            transcripts.normalise_transcripts(list(table.cells[name]), settings) for table in tables
        ]
        notes = [
            n
            for t, written in zip(tables, texts_by_source, strict=True)
            for n in missing_label_notes(t, written != "")
        ]
        texts = np.concatenate(texts_by_source)
        return Raw(
            (dataset, name, texts),
            dataset.kept & (texts != ""),
            dataset.given,
            groups=labelled.groups(tables, settings),
            digests=dataset.waves.digests,
            worth=max(float(np.mean([len(text.split()) for text in texts_by_source[0]])), 1.0),
            notes=(*dataset.notes, *notes),
            tables=tables,
            targets=[name],
            files=Files(dataset.whole.ids, dataset.waves.samples),
        )

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        dataset, name, texts = raw.content
        answers, vocabulary = transcripts.fit_transcripts(name, list(texts[train]), settings)
        mel, ids = Mel(dataset.waves.rate, settings.mels), dataset.whole.ids
        clips = dataset.clips(mel, [name, *settings.drop])
        speech = Speech(clips, vocabulary.encode(list(texts)), raw.usable.copy())
        needed = np.array([ctc.frames_needed(speech.tokens[row]) for row in range(len(texts))])
        frames = speech.frames + 2 * _MARGIN
        # Fewer frames train faster, as long as nearly every token has two.
        halvings = 2 if np.quantile(frames[train] / needed[train], 0.05) >= 8 else 1
        halvings = min(halvings, len(settings.channels))
        faults = {
            "have a transcript too long for their sound": -(-frames // 2**halvings) < needed,
            f"last over {_LONGEST_TRAINED} s": frames > _LONGEST_TRAINED / HOP_SECONDS,
        }
        notes = []
        for fault, mask in faults.items():
            speech.fit[mask] = False
            if len(rows := np.flatnonzero(mask & raw.usable & (raw.given == 0))):
                message = f"{len(rows):,} clips {fault}, and do not train: {listing(ids[rows], 3)}."
                advice = "Check that they are the right files, and cut long ones into sentences."
                notes.append(Finding("input", "warning", name, message, advice))
        if not speech.fit[train].any():
            raise RungError(f"No clip can be trained on. {notes[0].message} {notes[0].advice}")
        typical = round(frames[train[speech.fit[train]]].mean())
        task = cls(Schema(mel, answers, vocabulary, halvings, typical), settings)
        examples = Examples(speech, ids, texts, errors=dataset.waves.errors, notes=tuple(notes))
        return task.with_noise(examples, train)

    def roles(self) -> tuple[Role, ...]:
        (role,), vocabulary = super().roles(), self.schema.vocabulary
        return (
            replace(role, detail=f"{role.detail}, to {len(vocabulary.tokens):,} {vocabulary.unit}"),
        )

    def clips(self, examples: Examples) -> Clips:
        return examples.inputs.clips

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        name, settings = self.answers.name, self.settings
        files = _list_clips(source, name, settings) if labelled else self.unlabelled(source, keep)
        examples, texts = (
            self.decoded(files, [name], keep, labelled),
            object_array([""] * len(files)),
        )
        if labelled:
            file_dataset.check_one_set(files)
            texts = transcripts.normalise_transcripts(list(files.table.cells[name]), settings)
            notes = (*examples.notes, *missing_label_notes(files.table, texts != ""))
            group_codes = groups([files.table], settings)
            examples = replace(examples, truth=texts, groups=group_codes, notes=notes)
        tokens = self.schema.vocabulary.encode(list(texts))
        return replace(examples, inputs=Speech(examples.inputs, tokens, texts != ""))

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        rows, typical = len(split.train), self.schema.typical

        def values(shape: planning.Shape, epochs: float) -> dict[str, Any]:
            largest = int(np.clip(_FRAMES_A_BATCH / typical, 4, 32))
            return self.usual() | {
                "model": "lstm",
                "channels": (16, 32, 32) if shape[0] < 192 else (32, 64, 64),
                "batch_size": budgets.batch_size(rows // 4, largest),
                "learning_rate": 0.005,
                "dropout": 0.1,
                "time_shift": 0.1,
            }

        schedule = planning.SizeSchedule(_SHAPES, values, rows, 15, 60, 50 * rows * typical, 2.5, 2)
        return planning.plan(self, schedule, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> nn.Module:
        schema = self.schema
        return Transcriber(schema.mel.mels, len(schema.vocabulary), schema.halvings, recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return CtcLoss(network)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Utterances:
        speech, rng = examples.inputs, generator_of(generator)
        count = len(rows)
        rounded = bucket if device != "cpu" else lambda size, smallest=1: size
        rows = np.resize(rows, rounded(count, 1))  # The clips that fill a bucket have no tokens.
        spectrograms = self.heard(speech.clips, rows, recipe, device, rng)
        shift = round(recipe.time_shift / HOP_SECONDS) if recipe else 0
        starts = _MARGIN + rng.integers(shift + 1, size=len(rows))
        lengths = starts + spectrograms.frames + _MARGIN
        levels = spectrograms.stacked(starts, frames := rounded(int(lengths.max())))
        if recipe:
            masks = augment.draw_masks(lengths, self.schema.mel.mels, frames, recipe, rng)
            levels = defer(device, augment.spec_augment, levels, *masks)
        tokens, counts = speech.tokens.padded(rows), speech.tokens.lengths[rows]
        tokens = np.pad(tokens, ((0, 0), (0, rounded(tokens.shape[1]) - tokens.shape[1])))
        counts[count:] = 0
        return Utterances(
            (levels, torch.from_numpy(lengths)), *map(torch.from_numpy, (tokens, counts))
        )

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        speech, load = examples.inputs, partial(self.batch, examples, job.recipe, device)
        rows = job.rows[speech.fit[job.rows]]
        return BucketedBatches(
            rows, job.recipe.batch_size, job.seed, load, speech.frames[None], True
        )

    def dev_batches(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        rows = rows[examples.inputs.fit[rows]]
        order = np.argsort(examples.inputs.frames[rows], kind="stable")
        return super().dev_batches(examples, rows[order], device)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        fit = rows[examples.inputs.fit[rows]]
        return super().sample_batch(network, recipe, examples, (fit if len(fit) else rows)[:32])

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
        width = self.settings.beam_width
        tokens = ctc.prefix_beam(logs.numpy(), width) if width > 1 else ctc.greedy(logs.numpy())
        text = " ".join(self.schema.vocabulary.decode(tokens).split())
        answer = {"text": text, "log_probability": _log_probability(logs, torch.tensor(tokens))}
        if len(true):
            answer["loss"] = min(-_log_probability(logs, true) / len(true), _WORST_LOSS)
        return answer

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        schema, width = self.schema, self.settings.beam_width
        return export.export_spec(model[0].network, schema.mel, schema.vocabulary, _MARGIN, width)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        frames = self.schema.typical
        return summarise(
            network, (torch.zeros(1, self.schema.mel.mels, frames), torch.tensor([frames]))
        )

    def uncached(self, examples: Examples) -> Examples:
        clips = replace(self.clips(examples), kept=None)
        return replace(examples, inputs=replace(examples.inputs, clips=clips))


def _log_probability(logs: Tensor, tokens: Tensor) -> float:
    sizes = torch.tensor(len(logs)), torch.tensor(len(tokens))
    return -float(F.ctc_loss(logs, tokens.long(), *sizes, ctc.BLANK, "sum"))


def _list_clips(source: Any, name: str, settings: Settings) -> Listing:
    return file_dataset.list_labelled(SOUND, source, [name], settings)


TASK = legacy_task(TranscribeTask, "beam_width")
