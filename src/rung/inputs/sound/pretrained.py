"""Which pretrained speech model a run on sound starts from, if any."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from rung.core.errors import unknown
from rung.core.records import Finding
from rung.nets.default_model import fits_size_limit, from_scratch_note, load_default
from rung.nets.sound.hub import SpeechConfig
from rung.nets.source import WEIGHTS, Source
from rung.settings import Settings
from rung.task import PriorRun, settings_checks

ON_SPECTROGRAMS = ("channels", "mels", "time_shift", "time_mask", "frequency_mask", "equalizer")
"""Settings of rung's own spectrograms and networks. A pretrained model makes its own."""
_OF_TUNING = ("finetune_epochs", "frozen", "adapter_rank")


@dataclass(frozen=True)
class ModelChoice:
    """A task's ``default`` pretrained model, and the way to ``read`` one.

    Training from scratch, at some ``cost``, is chosen by one of ``scratch_models``, or by any of
    the ``scratch_settings`` that only those have.
    """

    default: str
    read: Callable[[Source], SpeechConfig]
    scratch_models: Sequence[str]
    scratch_settings: Sequence[str]
    cost: str

    def choose(
        self, settings: Settings, prior: PriorRun | None
    ) -> tuple[SpeechConfig | None, tuple[Finding, ...]]:
        """The model, or None and a note. A run that is reopened keeps its own."""
        model, pretrained = settings.model, settings.pretrained
        is_named = model is not None and model not in self.scratch_models
        if is_named and not ("/" in str(model) or Path(str(model)).expanduser().is_dir()):
            raise unknown("model", str(model), [*self.scratch_models, self.default])
        name = pretrained if isinstance(pretrained, str) else model if is_named else None
        published: SpeechConfig | None = None
        notes: tuple[Finding, ...] = (from_scratch_note(self.cost, settings),)
        given, settled = settings.given(), prior and prior.agrees(settings, "model", "pretrained")
        if prior and settled and (stored := prior.state.data.get("pretrained")):
            published = TypeAdapter(SpeechConfig).validate_python(stored)
        elif name and not settled:
            published = self._fetch(name, prior)
        elif pretrained or not (model or any(map(given.get, self.scratch_settings))):
            tunes = "pretrained" not in given and any(map(given.get, _OF_TUNING))
            asked = settings.changed(pretrained=True) if tunes else settings
            if fits_size_limit(self.default, asked):
                found, lack = load_default(
                    lambda: self._fetch(self.default, prior), asked, self.cost
                )
                published, notes = None if settled else found, lack or notes
        if published is None:
            settings_checks.refuse(settings, _OF_TUNING, "training from scratch")
            return None, notes
        unfit = ["model"] if model in self.scratch_models else []
        settings_checks.refuse(settings, [*unfit, *self.scratch_settings], "a pretrained model")
        return published, ()

    def _fetch(self, name: str, prior: PriorRun | None) -> SpeechConfig:
        published = self.read(source := Source(name, download=prior is None))
        source.find(WEIGHTS, optional=name != self.default)
        return published
