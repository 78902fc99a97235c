"""The input of a trigger: scenes. Source clips are split first, so that no two splits share one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, overload

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding, Shown
from rung.core.values import object_array
from rung.data.sound.augment import power
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import Mel
from rung.data.splits import Split, make_split, merge_groups
from rung.inputs import file_dataset
from rung.inputs.sound.clips import Clips
from rung.inputs.sound.input import SoundInput
from rung.inputs.sound.noise import Noise, overuse
from rung.inputs.sound.reading import AudioDataset
from rung.settings import Settings
from rung.targets import labelled
from rung.task import Examples, Raw, Sources, State
from rung.tasks.sound.trigger import sources
from rung.tasks.sound.trigger.answers import Alarms
from rung.tasks.sound.trigger.scenes import Scene
from rung.tasks.sound.trigger.sources import (
    BACKGROUND,
    OTHER,
    RECORDING,
    TRIGGER,
    SourceClips,
    TriggerExample,
)

CLIP_SECONDS, _MIN_TRIGGERS = 10.0, 5
_PARTS = ("train", "train-dev", "dev", "test")
LAYOUT = (
    "A trigger takes three folders of clips: positive with the word, negative with other words, "
    "and background with noise."
)


@dataclass(frozen=True, eq=False)
class LazyWaveforms(Sequence[np.ndarray]):
    """The examples' waveforms, as a lazy sequence.

    Scenes are made when they are asked for, since they are far larger than their sources.
    """

    sounds: Sequence[Scene | np.ndarray]

    def __len__(self) -> int:
        return len(self.sounds)

    @overload
    def __getitem__(self, row: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, row: slice) -> Sequence[np.ndarray]: ...
    def __getitem__(self, row: Any) -> Any:
        sound = self.sounds[row]
        return sound.samples() if isinstance(sound, Scene) else sound


def source_clips(
    dataset: AudioDataset, target: str, word: str, mel: Mel, settings: Settings
) -> tuple[SourceClips, list[Finding]]:
    """The trimmed source clips with their roles, and a finding on those left out."""
    roles = np.concatenate([sources.roles_of(files, target, word) for files in dataset.listings])
    roles[~dataset.kept], samples, recordings = -1, dataset.waves.samples, {}
    places = [(files, row) for files in dataset.listings for row in range(len(files))]
    for row in np.flatnonzero(roles == RECORDING).tolist():
        recordings[row] = sources.times_of(*places[row], len(samples[row]) / mel.rate)
    if len(again := pd.Series(dataset.whole.ids[[*recordings]]).loc[lambda ids: ids.duplicated()]):
        raise RungError(f"{again.iloc[0]} has several rows. Give all of its times in one cell.")
    groups = labelled.groups([files.table for files in dataset.listings], settings)
    length = round((settings.clip_seconds or CLIP_SECONDS) * mel.rate)
    stock = SourceClips(
        dataset.whole.ids, samples, roles, groups, recordings, mel, length
    ).trimmed()
    lost = dataset.whole.ids[dataset.kept & (stock.roles < 0)]
    message = (
        f"{len(lost):,} clips are left out, being silent, unlabelled, or the trigger and over "
        f"{sources.LONGEST_WORD:g} s long: {listing(lost, most=3)}."
    )
    note = Finding("input", "warning", word, message, "Give each word a clip of its own.")
    return stock, [note] if len(lost) else []


def backgrounds_of(stock: SourceClips, mask: np.ndarray | bool, source: str) -> list[np.ndarray]:
    """The audible background clips among ``mask``. It is an error if there is none."""
    clips = (
        stock.samples[row] for row in np.flatnonzero(mask & (stock.roles == BACKGROUND)).tolist()
    )
    if not (audible := [clip for clip in clips if power(clip)]):
        raise RungError(f"{source} has no background noise. {LAYOUT}")
    return audible


def examples_of(scenes: Sequence[TriggerExample], mel: Mel) -> Examples:
    """Synthesised scenes and real recordings as a task's examples."""
    truth = object_array(scene.truth for scene in scenes)
    columns = pd.DataFrame(index=range(len(scenes)))
    clips = Clips(LazyWaveforms([scene.sound for scene in scenes]), mel, columns, kept=None)
    groups = pd.factorize(pd.Series([scene.group for scene in scenes]))[0]
    return Examples(clips, np.array([scene.name for scene in scenes]), truth, groups=groups)


def raw_of(dataset: AudioDataset, target: str, word: str, noise: Noise, settings: Settings) -> Raw:
    """Split the source clips, and synthesise the scenes of each split.

    ``noise`` joins training's backgrounds alone, so that it changes nothing that is scored.
    """
    mel = Mel(dataset.waves.rate, settings.mels)
    source, given = dataset.whole.table.source, dataset.given
    stock, notes = source_clips(dataset, target, word, mel, settings)
    free = stock.roles[given == 0]
    if np.sum(free == TRIGGER) < _MIN_TRIGGERS or not np.any(free == OTHER):
        raise RungError(
            f"{source} has {np.sum(free == TRIGGER):,} clips of {word} and "
            f"{np.sum(free == OTHER):,} of other words, and it takes {_MIN_TRIGGERS} and 1. "
            + LAYOUT
        )
    parts, method = _parts(stock, dataset, settings)
    rng = np.random.default_rng(settings.seed)
    # A set of the user's that brings no background gets a share of training's.
    brought = set(given[stock.roles == BACKGROUND])
    spoken = {name: rows for name, rows in parts.items() if len(stock.words(rows))}
    owners = {
        name: code if (code := given[rows[0]]) in brought else 0 for name, rows in spoken.items()
    }
    backgrounds: dict[str, list[np.ndarray]] = {}
    for code in sorted(set(owners.values())):
        clips = backgrounds_of(stock, given == code, source)
        names = [name for name in owners if owners[name] == code]
        shares = [len(parts[name]) for name in names]
        backgrounds |= dict(zip(names, sources.split_backgrounds(clips, shares, rng), strict=True))
    by_part = {
        name: stock.made(name, rows, backgrounds.get(name, ()), rng) for name, rows in parts.items()
    }
    sizes = [len(scenes) for scenes in by_part.values()]
    train, train_dev, dev, test = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    examples = examples_of([scene for scenes in by_part.values() for scene in scenes], mel)
    codes = np.repeat([given[rows[0]] if len(rows) else 0 for rows in parts.values()], sizes)
    method = f"{sum(map(len, parts.values())):,} clips, {method}, then laid into scenes"
    return Raw(
        sources.Scenes(examples, (*backgrounds["train"], *noise.clips), target, word, stock.length),
        np.ones(len(codes), bool),
        codes,
        groups=examples.groups,
        notes=(*dataset.notes, *noise.notes, *notes),
        split=Split(train, train_dev, dev, test, (), method),
    )


def _parts(
    stock: SourceClips, dataset: AudioDataset, settings: Settings
) -> tuple[dict[str, np.ndarray], str]:
    rows = np.flatnonzero(np.isin(stock.roles, (TRIGGER, OTHER, RECORDING)))
    duplicates = np.unique(dataset.waves.digests[rows], return_inverse=True)[1]
    groups = duplicates if stock.groups is None else merge_groups(stock.groups[rows], duplicates)
    split = make_split(
        len(rows),
        seed=settings.seed,
        strata=stock.roles[rows],
        groups=groups,
        given=dataset.given[rows],
    )
    indices = (split.train, split.train_dev, split.dev, split.test)
    parts = {name: rows[part] for name, part in zip(_PARTS, indices, strict=True)}
    for name in ("train", "dev"):
        said = any(stock.recordings.get(row, {}).get("times") for row in parts[name].tolist())
        if not (said or TRIGGER in stock.roles[parts[name]]):
            raise RungError(
                f"The trigger word is never said in {name}. Add clips of it, from more speakers. "
                "To count false alarms alone, give such recordings to rung evaluate."
            )
    return parts, split.method


@dataclass(frozen=True)
class _Config:
    mel: Mel
    target: str
    length: int


@dataclass(frozen=True, eq=False)
class SceneInput(SoundInput):
    """Scenes of ``length`` samples, from clips labelled in ``column``, and real recordings."""

    column: str
    length: int

    @classmethod
    def fit(
        cls,
        raw: Raw[sources.Scenes],
        examples: Examples,
        train: np.ndarray,
        target: Alarms,
        settings: Settings,
    ) -> tuple[Self, Examples[Clips]]:
        scenes, mel = raw.content, examples.inputs.mel
        notes = overuse(scenes.backgrounds, mel.rate, scenes.length / mel.rate * len(train))
        fitted = cls(settings, mel, scenes.column, scenes.length, noise=scenes.backgrounds)
        return fitted, replace(examples, notes=tuple(notes))

    def read(
        self, source: Any, target: Alarms, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[Clips], None]:
        """Labelled clips are laid into scenes, which come with their truth."""
        settings = self.settings.changed(sample_rate=self.mel.rate)
        if not labelled:
            files = file_dataset.list_unlabelled(SOUND, source, keep, settings)
            return self.decoded(files, (), keep, labelled), None
        file_dataset.check_one_set(files := sources.list_later(source, self.column, settings))
        dataset = AudioDataset.of(Sources(source), [replace(files, part=0 * files.part)], settings)
        stock, notes = source_clips(dataset, self.column, target.word, self.mel, settings)
        rows, name = np.arange(len(stock.roles)), files.table.source
        backgrounds = backgrounds_of(stock, True, name) if len(stock.words(rows)) else []
        rng = np.random.default_rng(settings.seed)
        if not (scenes := stock.made("new", rows, backgrounds, rng)):
            raise RungError(f"{name} has no words to score. {LAYOUT}")
        return replace(examples_of(scenes, self.mel), notes=(*dataset.notes, *notes)), None

    def state(self) -> State:
        return State.of(_Config(self.mel, self.column, self.length))

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        config = state.config(_Config)
        return cls(settings, config.mel, config.target, config.length)

    def metadata(self, examples: Examples[Clips], rows: np.ndarray) -> pd.DataFrame:
        """A scene's length is rung's own choice, so a recording of another is no shift."""
        return super().metadata(examples, rows).drop(columns="seconds")

    def preview(self, examples: Examples[Clips], rows: np.ndarray) -> list[Shown]:
        truth = examples.truth
        return [examples.inputs.shown(n, () if truth is None else truth[n]["times"]) for n in rows]
