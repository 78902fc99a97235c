"""Whisper as the model of ``transcribe``.

It was trained on windows of 30 s. A window here is the clip and some seconds of silence, which is
several times less work, and one whose text looks wrong is heard again at the full length.
Fine-tuning changes the decoder alone, so that the encoder hears each clip once.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from rung.core.errors import unknown
from rung.core.graphs import ExportSpec, Processing, with_runners
from rung.core.records import Layer
from rung.data.sound.augment import moves_samples
from rung.inputs.sound import windows
from rung.inputs.sound.input import generator_of
from rung.inputs.sound.speech import SpeechInput
from rung.metrics import Decision
from rung.nets.bins import evenly_spaced
from rung.nets.sound.whisper import LANGUAGE_PRIOR, Whisper
from rung.nets.summary import summarise
from rung.nets.text.beam import Hypothesis
from rung.settings import Recipe
from rung.settings.text import Decoding
from rung.task import Ensemble, Examples, Raw, State
from rung.tasks.sound.transcribe.pretrained import Heard, PretrainedRecogniser, Window
from rung.tasks.sound.transcribe.transcripts import Transcripts
from rung.training.devices import inference_on, resolve_device

_MARGIN = 4
"""Seconds of silence after a clip, at least. A window is a multiple of so many."""
_SECONDS_AT_ONCE, _MAX_CACHED_BYTES, _IDENTIFIED = 320, 2e9, 16
_TOKENS_A_SECOND, _SPARE_TOKENS = 25, 10
_NO_SPEECH, _UNSURE = 0.5, -1.0
_IGNORED = -100
_REPEATED = re.compile(r"\b(\w+(?: \w+)*) \1\b")
_STEPS = (
    "Pad `samples` with at least `margin_seconds` of zeros, to a multiple of so many seconds or to "
    "`longest_seconds`. A batch holds windows of one length. `memory.onnx` turns the `states` of "
    "`encoder.onnx` into the `memory` and the empty `state` that `decoder.onnx` takes.",
    "Feed the decoder the token `start`. If the share of `no_speech` among its `logits` is over a "
    "half, and over the text's mean probability for a token, the window is silent. If there are "
    "`languages`, feed the likeliest, with `language_prior` added to the logit of `language`, and "
    "then `task`. Feed `no_timestamps`, and then the likeliest token that is not in `banned.json`, "
    "until that is `end`. `tokenizer.json` gives the text.",
    "If the text does not end, repeats itself or is unlikely, rung hears the window again at "
    "`longest_seconds`. The words' times come from dynamic time warping on `attention`. Speech "
    "after the last word is heard as a window of its own.",
)


@dataclass(frozen=True)
class _Config:
    """The ``language`` that is expected, and whether the transcripts have ``numerals``."""

    language: str | None = None
    numerals: bool = True


@dataclass(frozen=True, eq=False)
class _Group:
    """Windows of one length, with their tokens. ``keys`` name their states in the cache."""

    samples: Tensor
    tokens: Tensor
    keys: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Batch:
    groups: tuple[_Group, ...]
    count: int
    states: Any

    def __len__(self) -> int:
        return self.count


class WhisperLoss(nn.Module):
    """Cross-entropy for each token of the transcripts. The prompt is not trained on."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: _Batch) -> dict[str, Tensor]:
        losses = []
        for group in batch.groups:
            states = batch.states(self.network, group.samples, group.keys)
            logits = self.network(states, group.tokens[:, :-1].clamp(min=0)).flatten(0, 1)
            losses.append(F.cross_entropy(logits.float(), group.tokens.flatten(), reduction="sum"))
        return {"loss": torch.stack(losses).sum() / batch.count}


@dataclass(frozen=True, eq=False)
class WhisperModel(PretrainedRecogniser):
    """Whisper, in the language and with the spelling of numbers that training's clips have."""

    config: _Config = _Config()

    @classmethod
    def suits(cls, input: SpeechInput) -> bool:
        return input.pretrained is not None and input.pretrained.is_whisper

    @property
    def step(self) -> int:
        """The samples of one step of the encoder."""
        return 2 * int(self.published.extractor.get("hop_length", 160))

    @property
    def longest(self) -> float:
        return self.published.config["max_source_positions"] * self.step / self.published.rate

    @cached_property
    def tokenizer(self) -> Any:
        return self.published.read_tokenizer()

    @classmethod
    def fit(
        cls,
        raw: Raw,
        examples: Examples,
        train: np.ndarray,
        input: SpeechInput,
        target: Transcripts,
    ) -> tuple[Self, Examples]:
        model, examples = super().fit(raw, examples, train, input, target)
        assert examples.truth is not None and isinstance(model.untuned, Whisper)
        language, known = input.settings.spoken_language, model.untuned.languages
        if language and language not in (known or ["en"]):
            raise unknown("language", language, known or ["en"])
        if known and not language:
            language = model._identify_language(model.untuned, examples, train)
        numerals = any(letter.isdigit() for text in examples.truth[train] for letter in text)
        model = replace(model, config=_Config(language, numerals))
        assert isinstance(model.untuned, Whisper)
        model._configure(model.untuned)
        return model, examples

    def _identify_language(self, network: Whisper, examples: Examples, train: np.ndarray) -> str:
        """The language that a sample of the training clips is likeliest to be in."""
        rows, shares = train[evenly_spaced(len(train), _IDENTIFIED)], []
        some = [Window(row, 0.0, self.samples(examples, row)) for row in rows]
        with inference_on(network, resolve_device(self.settings.device)):
            for _, states in self._listen(network, examples, some, 0):
                logits = network.first_logits(states)[0]
                shares.append(logits[:, [*network.languages.values()]].softmax(1))
        return [*network.languages][int(torch.cat(shares).mean(0).argmax())]

    def state(self) -> State:
        return super().state() | State.of(self.config)

    @classmethod
    def restore(
        cls, state: State, input: SpeechInput, target: Transcripts, module: nn.Module | None
    ) -> Self:
        return cls(input, target, module, config=state.config(_Config))

    def build(self) -> Whisper:
        return self._configure(Whisper(self.published))

    def _configure(self, network: Whisper) -> Whisper:
        prior = math.inf if self.settings.spoken_language else LANGUAGE_PRIOR
        tokens = {} if self.config.numerals else self.tokenizer.get_vocab()
        numerals = [number for token, number in tokens.items() if re.search("[0-9]", token)]
        network.expect(self.config.language, prior, numerals)
        return network

    def loss_of(self, network: Whisper) -> nn.Module:
        network.body.model.encoder.requires_grad_(False)
        return WhisperLoss(network)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        units: np.ndarray,
        generator: torch.Generator,
    ) -> _Batch:
        assert examples.truth is not None
        rng, augmented = generator_of(generator), bool(recipe and moves_samples(recipe))
        some = [Window(row, 0.0, self.samples(examples, row, recipe, rng)) for row in units]
        end, most = self.published.generation["eos_token_id"], self._room
        groups = []
        for alike, samples, keys in self._grouped(some, 0):
            texts = [f" {examples.truth[window.row]}" for window in alike]
            encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            rows = [torch.tensor([*encoding.ids, end][:most]) for encoding in encodings]
            tokens = pad_sequence(rows, True, _IGNORED)
            groups.append(_Group(samples, tokens, () if augmented else keys))
        count = sum(int((group.tokens != _IGNORED).sum()) for group in groups)
        return _Batch(tuple(groups), count, partial(self._states, examples.cache))

    @property
    def _room(self) -> int:
        """The most tokens after the prompt."""
        return int(self.published.config["max_target_positions"]) - 4

    def _grouped(
        self, some: Sequence[Window], least: float
    ) -> Iterator[tuple[list[Window], Tensor, tuple[str, ...]]]:
        """Batches of windows padded to one length, of ``least`` seconds or more, with keys."""
        rate = self.published.rate

        def seconds_of(window: Window) -> float:
            own = _MARGIN * (math.ceil(len(window.samples) / rate / _MARGIN) + 1)
            return min(max(own, least), self.longest)

        for seconds, group in groupby(sorted(some, key=lambda w: len(w.samples)), seconds_of):
            alike, size = list(group), max(int(_SECONDS_AT_ONCE / seconds), 1)
            for first in range(0, len(alike), size):
                part = alike[first : first + size]
                samples = torch.zeros(len(part), round(seconds * rate))
                for padded, window in zip(samples, part, strict=True):
                    padded[: len(window.samples)] = torch.from_numpy(window.samples[: len(padded)])
                yield (
                    part,
                    samples,
                    tuple(f"{w.row} {w.start} {len(w.samples)} {seconds}" for w in part),
                )

    def _states(
        self, cache: dict[str, np.ndarray], network: Whisper, samples: Tensor, keys: Sequence[str]
    ) -> Tensor:
        """The encoder's states. Training keeps those with ``keys``, as far as memory allows."""
        device, states = network.numbers.device, []
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            for window, key in zip(samples, keys or [""] * len(samples), strict=True):
                if key in cache:
                    states.append(torch.from_numpy(cache[key]).to(device))
                    continue
                states.append(state := network.listen(window[None].to(device))[0])
                if key and self.untuned and len(cache) * state.nbytes < _MAX_CACHED_BYTES:
                    cache[key] = state.cpu().numpy()
        return torch.stack(states)

    def _listen(
        self, network: Whisper, examples: Examples, some: Sequence[Window], least: float
    ) -> Iterator[tuple[list[Window], Tensor]]:
        for alike, samples, keys in self._grouped(some, least):
            yield alike, self._states(examples.cache, network, samples, () if least else keys)

    def hear(self, network: Any, examples: Examples, some: Sequence[Window]) -> list[Heard]:
        heard: dict[Window, Heard] = {}
        rests: dict[Window, Window] = {}
        for least in (0, self.longest):
            waiting = [window for window in some if window not in heard]
            for alike, states in self._listen(network, examples, waiting, least):
                heard |= self._decode(network, alike, states, rests)
        later = self.hear(network, examples, [*rests.values()]) if rests else []
        for (window, rest), more in zip(rests.items(), later, strict=True):
            if more.pieces:
                heard[window] = heard[window].followed_by(more, rest.start - window.start)
        return [heard[window] for window in some]

    def _decode(
        self, network: Whisper, some: list[Window], states: Tensor, rests: dict[Window, Window]
    ) -> dict[Window, Heard]:
        """What the windows hold, but for those that are to be heard again at the full length.

        Whisper may stop at the end of any sentence. ``rests`` gets the speech that it left out.
        """
        rate, prompted = self.published.rate, network.prompt(states)
        is_full = states.shape[1] == self.published.config["max_source_positions"]
        lengths = np.array([len(window.samples) for window in some])
        limits = np.minimum(_TOKENS_A_SECOND * lengths // rate + _SPARE_TOKENS, self._room - 1)
        decoding = Decoding(beam_width=self.settings.given().get("beam_width", 1))
        found = network.search(prompted, torch.from_numpy(limits).to(states.device), decoding)
        unended = [len(text.tokens) >= limit for text, limit in zip(found, limits, strict=True)]
        texts = [
            _without_loop(text.tokens) if looping else text.tokens
            for text, looping in zip(found, unended, strict=True)
        ]
        attention, heard = network.align(prompted, texts).cpu().numpy(), {}
        for place, (window, text) in enumerate(zip(some, found, strict=True)):
            pieces, sureness = self._pieces(texts[place]), _mean_log_probability(text)
            if prompted.no_speech[place] > max(_NO_SPEECH, math.exp(sureness)):
                heard[window] = Heard()
            elif is_full or not (unended[place] or sureness < _UNSURE or _repeats(pieces)):
                shares, samples = attention[place, : len(pieces) + 1], window.samples
                if cut := self._unwritten_from(pieces, shares, samples):
                    rests[window] = Window(window.row, window.start + cut / rate, samples[cut:])
                times = self._times(shares, samples[:cut])
                heard[window] = Heard(pieces, times.tolist(), text.log_probability)
        return heard

    def _unwritten_from(
        self, pieces: list[str], attention: np.ndarray, samples: np.ndarray
    ) -> int | None:
        """Punctuation listens to what follows, so only the last spoken tokens tell the end."""
        if not (spoken := [n for n, piece in enumerate(pieces) if re.search(r"\w", piece)][-3:]):
            return None
        shares = attention[spoken, : math.ceil(len(samples) / self.step)]
        last_word = int(shares.argmax(1).max()) * self.step
        return windows.unwritten_from(samples, self.published.rate, last_word)

    def _times(self, attention: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The second at which each token starts. Each step's shares are standardised first."""
        rate, shares = self.published.rate, attention[:, : math.ceil(len(samples) / self.step)]
        starts = windows.monotonic_alignment((shares - shares.mean(0)) / (shares.std(0) + 1e-9))
        times = np.minimum(starts * self.step, len(samples)) / rate
        return windows.snap_to_pauses(times, windows.audible_frames(samples, rate))

    def _pieces(self, tokens: list[int]) -> list[str]:
        """Each token's text. A character of several tokens is that of the first."""
        pieces, first = [""] * len(tokens), 0
        for last in range(len(tokens)):
            text = self.tokenizer.decode(tokens[first : last + 1])
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):
                pieces[first], first = text, last + 1
        return pieces

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        assert isinstance(network, Whisper)
        samples = torch.zeros(1, round(min(3 * _MARGIN, self.longest) * self.published.rate))
        whole = with_runners(
            network,
            forward=lambda samples, ids: Whisper.forward(network, network.listen(samples), ids),
        )
        return summarise(
            whole, (samples, torch.zeros(1, min(24, self._room - 1), dtype=torch.long))
        )

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        network, generation = model[0].network, self.published.generation
        assert isinstance(network, Whisper)
        facts = {
            "margin_seconds": _MARGIN,
            "start": generation["decoder_start_token_id"],
            "no_speech": network.no_speech,
            "languages": network.languages,
            "language": self.config.language,
            "language_prior": min(network.prior, 1e4),
            "task": generation.get("task_to_id", {}).get("transcribe"),
            "no_timestamps": network.special.prefix[0],
            "end": network.special.ends[0],
        }
        files = {"tokenizer.json": self.published.tokenizer, "banned.json": network.special.banned}
        steps = self.preprocessing() + Processing(_STEPS[:1], _STEPS[1:], facts, files)
        return ExportSpec(*network.graphs(self.step), steps)


def _mean_log_probability(text: Hypothesis) -> float:
    return text.log_probability / (len(text.tokens) + 1)


def _repeats(pieces: Sequence[str]) -> bool:
    """Whether some words come twice in a row, as they do where a window is too short."""
    return bool(_REPEATED.search(" ".join(re.findall(r"\w+", "".join(pieces).lower()))))


def _without_loop(tokens: list[int]) -> list[int]:
    """The tokens before the loop, if any, in which a search was caught until its limit."""
    for period in range(1, len(tokens) // 3 + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= max(3 * period, _SPARE_TOKENS // 2):
            return tokens[:start]
    return tokens
