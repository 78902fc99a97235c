"""Speech as an input: whole clips, in batches of like length."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rung.core.records import Role
from rung.data.sound.medium import SOUND
from rung.data.sound.spectrograms import Mel
from rung.data.table import Table
from rung.data.text.tokens import Vocabulary
from rung.inputs import file_dataset
from rung.inputs.sound.clips import Clips
from rung.inputs.sound.input import SoundInput
from rung.inputs.sound.pretrained import ON_SPECTROGRAMS, ModelChoice
from rung.inputs.sound.reading import AudioDataset
from rung.nets.sound.hub import SpeechConfig
from rung.nets.text.cells import CELLS
from rung.settings import Settings
from rung.task import Examples, Raw, State, settings_checks

_FRAMES_AT_ONCE, _FEW_WORDS, _MIN_USES = 8000, 300, 20
_CHOICE = ModelChoice(
    "openai/whisper-base",
    SpeechConfig.of_recogniser,
    CELLS,
    (*ON_SPECTROGRAMS, "hidden", "dropout", "tokens", "vocabulary", "bidirectional", "truncate"),
    "From scratch, anything but a few dozen words needs many hours of speech.",
)


@dataclass(frozen=True)
class _Config:
    mel: Mel
    vocabulary: Vocabulary | None
    pretrained: SpeechConfig | None = None


@dataclass(frozen=True, eq=False)
class SpeechInput(SoundInput):
    """Clips of speech, for a pretrained recogniser or else to be written in ``vocabulary``.

    Only the clips that their model has marked ``trainable`` make up its batches.
    """

    even_batches = True

    vocabulary: Vocabulary | None

    @classmethod
    def fit(
        cls,
        raw: Raw[AudioDataset],
        examples: Examples,
        train: np.ndarray,
        target: Any,
        settings: Settings,
    ) -> tuple[Self, Examples[Clips]]:
        assert examples.truth is not None
        mel, texts = raw.content.mel, list(examples.truth[train])
        pretrained, notes = _CHOICE.choose(settings, raw.prior)
        if not (pretrained and pretrained.is_whisper):
            settings_checks.refuse(settings, ("spoken_language",), "any model but Whisper")
        vocabulary = None if pretrained else _fit_vocabulary(texts, target.usual == "wer", settings)
        clips = raw.content.clips(mel, [*raw.targets, *settings.drop])
        fitted = cls(settings, mel, vocabulary, pretrained=pretrained)
        return fitted.with_noise(examples.with_inputs(clips, *notes), train)

    def read(
        self, source: Any, target: Any, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[Clips], Table]:
        if labelled:
            files = file_dataset.list_labelled(SOUND, source, [target.name], self.settings)
            file_dataset.check_one_set(files)
        else:
            files = file_dataset.list_unlabelled(SOUND, source, keep, self.settings)
        return self.decoded(files, [target.name], keep, labelled), files.table

    def state(self) -> State:
        return State.of(_Config(self.mel, self.vocabulary, self.pretrained))

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        config = state.config(_Config)
        return cls(settings, config.mel, config.vocabulary, pretrained=config.pretrained)

    def roles(self) -> tuple[Role, ...]:
        if self.vocabulary is None:
            return super().roles()
        (role,), tokens = super().roles(), f"{len(self.vocabulary.tokens):,} {self.vocabulary.unit}"
        return (replace(role, detail=f"{role.detail}, to {tokens}"),)

    def units(self, data: Clips, rows: np.ndarray) -> np.ndarray:
        return rows if data.trainable is None else rows[data.trainable[rows]]

    def lengths(self, data: Clips) -> np.ndarray:
        return data.frames[None]

    def inference_size(self, device: str) -> int:
        return _FRAMES_AT_ONCE


def _fit_vocabulary(texts: list[str], spaced: bool, settings: Settings) -> Vocabulary:
    """The tokens of the training transcripts: words if a few make up all, or else characters."""
    words = Counter(word for text in texts for word in text.split())
    few = spaced and len(words) <= min(_FEW_WORDS, words.total() / _MIN_USES)
    unit = settings.tokens or ("words" if few else "characters")
    most = settings.vocabulary or (500 if unit == "subwords" else 20_000)
    return Vocabulary(unit, spacing="added").fitted(texts, most)
