"""A pretrained recogniser: used as it is, unless dev confirms that fine-tuning helps.

A recording is cut into windows at its pauses. A family of models says what each window holds.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from torch import nn

from rung.core import progress
from rung.core.graphs import Processing
from rung.core.values import object_array
from rung.data.sound.spectrograms import HOP_SECONDS
from rung.data.splits import Split
from rung.data.text.tokens import UNSPACED
from rung.inputs.sound import windows
from rung.inputs.sound.speech import SpeechInput
from rung.models import budgets
from rung.models.generators import ADAPTER_RANK
from rung.models.planner import Planner, Schedule, Shape
from rung.nets.adapters import add_adapters, merge_adapters
from rung.nets.hub import HubModule, storable_state
from rung.nets.sound.hub import SpeechConfig
from rung.settings import Recipe
from rung.task import Examples, Extras, Model, Plan, ProbeBudget, Raw, State
from rung.tasks.sound.transcribe.model import mark_trainable
from rung.tasks.sound.transcribe.transcripts import Transcripts, normalise_transcripts
from rung.training.devices import inference_on, resolve_device
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.rng import seeded

UNTUNED = "the untuned model"
_BATCH, _EPOCHS, _MIN_STEPS, _WINDOWS_AT_ONCE = 8, 3, 100, 256
_TUNING = {"learning_rate": 5e-4, "weight_decay": 0.01, "warmup": 0.1, "clip_norm": 1.0}
_CONFIRMATION = 1.645
"""Standard errors: a one-sided test at 5%. A few clips may favour the worse model by chance."""
_STEPS = (
    "Take the channels' mean, as floats from -1 to 1, and resample it to `recorded_rate` and then "
    "to `rate`. rung uses soxr. Cut a recording of more than `longest_seconds` at its pauses, and "
    "skip the windows that are silent or steady.",
)


@dataclass(frozen=True, eq=False)
class Window:
    """The ``samples`` of the example ``row`` from its second ``start`` on, at the model's rate."""

    row: int
    start: float
    samples: np.ndarray


@dataclass(frozen=True, eq=False)
class Heard:
    """A window's text in ``pieces``, with each one's start in seconds, and then the last's end."""

    pieces: Sequence[str] = ()
    times: Sequence[float] = (0.0,)
    log_probability: float = 0.0

    def followed_by(self, more: "Heard", start: float) -> "Heard":
        """This and what was heard from the second ``start`` on."""
        times = [*self.times[:-1], *(start + time for time in more.times)]
        total = self.log_probability + more.log_probability
        return Heard([*self.pieces, *more.pieces], times, total)


@dataclass(frozen=True, eq=False)
class PretrainedRecogniser(Model[SpeechInput, Transcripts]):
    """The base of the pretrained recognisers. A ``frozen`` recipe is the published model.

    Only a run in training has that model at hand, as ``untuned``. Fine-tuning trains low-rank
    adapters, which are then merged.
    """

    min_dev_rows = 16

    untuned: HubModule | None = None

    @property
    def published(self) -> SpeechConfig:
        assert self.input.pretrained is not None
        return self.input.pretrained

    @property
    def longest(self) -> float:
        """The seconds of the longest window."""
        return windows.LONGEST_WINDOW

    @abstractmethod
    def build(self) -> HubModule:
        """The network, with no weights loaded."""

    @abstractmethod
    def hear(self, network: Any, examples: Examples, some: Sequence[Window]) -> list[Heard]:
        """Transcribe windows. No result depends on the other windows."""

    @abstractmethod
    def loss_of(self, network: Any) -> nn.Module:
        """The objective. It settles what trains, once all dense layers have adapters."""

    @classmethod
    def fit(
        cls,
        raw: Raw,
        examples: Examples,
        train: np.ndarray,
        input: SpeechInput,
        target: Transcripts,
    ) -> tuple[Self, Examples]:
        model, prior = cls(input, replace(target, timed=True), None), raw.prior
        untuned = model.build().eval()
        if prior and prior.state.initial and prior.agrees(input.settings, "model", "pretrained"):
            untuned.load_state_dict(prior.state.initial)
        else:
            model.published.load_into(untuned, download=prior is None)
        long = examples.inputs.frames > model.longest / HOP_SECONDS
        examples, _ = mark_trainable(raw, examples, {f"last over {model.longest:g} s": long})
        return replace(model, untuned=untuned), examples

    def state(self) -> State:
        """Weights that were trained in float16, as Whisper's were, lose nothing by that type."""
        weights = storable_state(self.untuned) if self.untuned else {}
        halves = {name: weight.half() for name, weight in weights.items()}
        exact = {name: half for name, half in halves.items() if half.float().equal(weights[name])}
        return State(initial=weights | exact)

    def extras(self) -> Extras:
        return Extras(baselines=self._baselines if self.untuned else None)

    def _baselines(self, examples: Examples, _: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
        assert self.untuned is not None
        device = resolve_device(self.settings.device)
        return {UNTUNED: next(self.predict([self.untuned], examples, rows, device))}

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        settings, probing = self.settings, ProbeBudget(inspects=False)
        values = _TUNING | self.input.usual() | {"model": self.published.name, "pretrained": True}
        values["batch_size"] = _BATCH

        def recipe(shape: Shape, epochs: float) -> Recipe:
            return budgets.recipe_of(values, settings.fixed()).changed(frozen=False)

        untuned = recipe((), 1).changed(frozen=True)
        trainable = self.input.units(examples.inputs, split.train)
        if settings.frozen or settings.finetune_epochs == 0 or not len(trainable):
            return Plan((untuned,), (1.0,), train_sample=len(split.dev), probing=probing)
        schedule = Schedule(
            recipe,
            min_epochs=0,
            min_steps=_MIN_STEPS,
            max_epochs=_EPOCHS,
            epoch_limit=_EPOCHS,
            max_timed_epochs=3 * _EPOCHS,
            whole_epochs=False,
            probing=probing,
        )
        plan = Planner(self, examples, split, seconds, train_context).plan(schedule)
        epochs = settings.finetune_epochs
        tuned = tuple(r.changed(epochs=epochs or r.epochs) for r in plan.candidates)
        plan = replace(plan, candidates=tuned, train_sample=max(len(split.dev), 32))
        if settings.given().get("frozen") is False:
            return plan
        return replace(
            plan, candidates=(untuned,), costs=(1.0,), refinements=tuned, confirmation=_CONFIRMATION
        )

    def network(self, recipe: Recipe) -> nn.Module:
        return self.build()

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        assert self.untuned is not None
        return deepcopy(self.untuned)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        """This also adds the adapters, so a network that is trained further is set up alike."""
        with seeded(self.settings.seed, "cpu"):
            add_adapters(cast(HubModule, network), self.settings.adapter_rank or ADAPTER_RANK)
        return self.loss_of(network)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        assert self.untuned is not None
        for job in jobs:
            if job.recipe.frozen or not len(self.input.units(examples.inputs, job.rows)):
                yield TrainResult(job, self.untuned, ())
                continue
            for result in super().train(examples, train_context, [job]):
                merge_adapters(cast(HubModule, result.network))
                yield result

    def samples(
        self,
        examples: Examples,
        row: int,
        recipe: Recipe | None = None,
        rng: np.random.Generator | None = None,
    ) -> np.ndarray:
        """A clip at the model's rate, augmented by any ``recipe``."""
        return self.input.for_pretrained(self.input.waveform(examples.inputs, row, recipe, rng))

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        for network in networks:
            known = object_array([None] * len(examples.ids))
            if network is self.untuned:
                known = examples.cache.setdefault(UNTUNED, known)
            new = [row for row in dict.fromkeys(rows.tolist()) if known[row] is None]
            with inference_on(network, device):
                for done, (row, answer) in enumerate(self._transcribe(network, examples, new), 1):
                    known[row] = answer
                    progress.advance("Transcribing", done, len(new))
            yield known[rows]

    def _transcribe(
        self, network: nn.Module, examples: Examples, rows: Sequence[int]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row's prediction. The windows of several rows are heard together."""
        rate, waiting = self.published.rate, dict[int, list[Window]]()
        for row in rows:
            samples = self.samples(examples, row)
            waiting[row] = [
                Window(row, start / rate, samples[start:end])
                for start, end in windows.cut_at_pauses(samples, rate, self.longest)
                if not windows.is_silent(samples[start:end], rate)
            ]
            if sum(map(len, waiting.values())) >= _WINDOWS_AT_ONCE or row == rows[-1]:
                every = [window for own in waiting.values() for window in own]
                heard = dict(zip(every, self.hear(network, examples, every), strict=True))
                for done, own in waiting.items():
                    yield done, self._answer([(window, heard[window]) for window in own])
                waiting = {}

    def _answer(self, parts: Sequence[tuple[Window, Heard]]) -> dict[str, Any]:
        """One recording's text, and its words with their times."""
        words: list[str] = []
        spans: list[tuple[float, float]] = []
        for window, heard in parts:
            audible = windows.audible_frames(window.samples, self.published.rate)
            for word, first, last in split_words(heard.pieces):
                start, end = windows.without_pauses(audible, heard.times[first], heard.times[last])
                words.append(word)
                spans.append((round(window.start + start, 2), round(window.start + end, 2)))
        gap = " " if self.target.usual == "wer" else ""
        text = gap.join("".join(heard.pieces) for _, heard in parts)
        text, *words = normalise_transcripts([text, *words], self.settings)
        return {
            "text": text,
            "log_probability": float(sum(heard.log_probability for _, heard in parts)),
            "words": [word for word in words if word],
            "starts": [start for word, (start, _) in zip(words, spans, strict=True) if word],
            "ends": [end for word, (_, end) in zip(words, spans, strict=True) if word],
        }

    def preprocessing(self) -> Processing:
        """The steps of an export from a recording to its windows."""
        rates = {"recorded_rate": self.input.mel.rate, "rate": self.published.rate}
        return Processing(_STEPS, facts=rates | {"longest_seconds": self.longest})


def split_words(pieces: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each word, with the range of its pieces. Where no spaces are written, each piece is one."""
    starts = [
        place
        for place, piece in enumerate(pieces)
        if not place or piece[:1].isspace() or UNSPACED.match(piece)
    ]
    for first, last in zip(starts, [*starts[1:], len(pieces)], strict=False):
        yield "".join(pieces[first:last]), first + (not pieces[first].strip()), last
