"""Pretrained speech models from transformers: their files, and wav2vec2 as a recogniser.

There are two families. Whisper (Radford et al., 2022) reads log-mel spectrograms. wav2vec2
(Baevski et al., 2020) and its kin, such as HuBERT and WavLM, read samples. rung gives both samples,
so each model's own feature extractor is a layer here, and is exported with it.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.nets.hub import Blueprint, HubModule
from rung.nets.source import Source
from rung.nets.text.hub import parse_tokenizer

_EXTRACTOR_KEYS = ("sampling_rate", "n_fft", "hop_length", "do_normalize")
_WHISPER_WEIGHTS = ("model.encoder.", "encoder.")


@dataclass(frozen=True)
class SpeechConfig:
    """A pretrained speech model's files, but for its weights. ``revision`` is its Hub commit.

    ``extractor`` has the settings of its feature extractor. Only a recogniser has the rest:
    Whisper its ``generation`` config and the text of its ``tokenizer``, and a CTC model the
    ``letters`` that it scores.
    """

    name: str
    config: dict[str, Any]
    extractor: dict[str, Any]
    revision: str | None = None
    generation: dict[str, Any] = field(default_factory=dict)
    tokenizer: str = ""
    letters: tuple[str, ...] = ()

    @classmethod
    def of_encoder(cls, source: Source) -> Self:
        """Read what the model's encoder needs."""
        if not (config := source.json("config.json")):
            raise RungError(f"{source.name} has no config.json, so it is no model of transformers.")
        if config.get("model_type") != "whisper":
            Blueprint.of(config, "input_values")
        extractor = source.json("preprocessor_config.json", optional=True)
        if not extractor:
            processor = source.json("processor_config.json", optional=True)
            extractor = processor.get("feature_extractor", {})
        if "sampling_rate" not in extractor:
            raise RungError(
                f"{source.name} has no preprocessor_config.json that gives its sample rate."
            )
        settings = {key: extractor[key] for key in _EXTRACTOR_KEYS if key in extractor}
        return cls(source.name, config, settings, source.commit)

    @classmethod
    def of_recogniser(cls, source: Source) -> Self:
        """Read what the model needs to write text."""
        model = cls.of_encoder(source)
        if not model.is_whisper:
            return replace(model, letters=_read_letters(source, model.config))
        generation, path = source.json("generation_config.json"), source.find("tokenizer.json")
        if path is None or "no_timestamps_token_id" not in generation:
            raise RungError(
                f"{source.name} lacks Whisper's tokenizer.json or generation_config.json. Copy "
                "them from the model that it was tuned from."
            )
        return replace(model, generation=generation, tokenizer=path.read_text("utf-8"))

    @property
    def is_whisper(self) -> bool:
        return self.config["model_type"] == "whisper"

    @property
    def rate(self) -> int:
        return int(self.extractor["sampling_rate"])

    def read_tokenizer(self) -> Any:
        """Whisper's tokenizer. A special token's name in a transcript is text to it."""
        return parse_tokenizer(self.tokenizer, self.name)

    def load_into(self, module: HubModule, download: bool = True) -> None:
        """Load the published weights into the module's ``body``."""
        weights = Source(self.name, download=download, commit=self.revision).weights()
        if self.is_whisper and not hasattr(module.body, "model"):
            weights = {
                name.removeprefix(prefix): weight
                for name, weight in weights.items()
                for prefix in _WHISPER_WEIGHTS
                if name.startswith(prefix)
            }
        module.load_published(weights, self.name)

    def blueprint(self, mapping: str | None = None) -> Blueprint:
        """How to build the encoder, or the model of ``mapping``."""
        if not self.is_whisper:
            # Its own masking draws from NumPy's global generator, and has weights that many lack.
            unmasked = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
            return Blueprint.of(self.config | unmasked, "input_values", mapping)
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        whole = Blueprint.of(self.config, "input_features", "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING")
        return whole if mapping else replace(whole, kind=WhisperEncoder)

    def feature_extractor(self) -> nn.Module:
        """The layer from samples ``[n, samples]`` to what the model reads."""
        if self.is_whisper:
            size, hop = self.extractor.get("n_fft", 400), self.extractor.get("hop_length", 160)
            return WhisperLogMel(self.rate, size, hop, self.config.get("num_mel_bins", 80))
        return UnitVariance() if self.extractor.get("do_normalize", True) else nn.Identity()


def _read_letters(source: Source, config: dict[str, Any]) -> tuple[str, ...]:
    """What each output of a CTC model writes: a space between words, and nothing if special."""
    numbers = source.json("vocab.json", optional=True)
    if not numbers or not all(isinstance(number, int) for number in numbers.values()):
        raise RungError(
            f"{source.name} has no vocab.json of one language, so it writes no text. Choose a "
            "--model that was trained to transcribe, such as facebook/wav2vec2-base-960h."
        )
    tokenizer = source.json("tokenizer_config.json", optional=True)
    letters = [""] * config["vocab_size"]
    for token, number in numbers.items():
        if number < len(letters) and token[:1] + token[-1:] not in ("<>", "[]"):
            letters[number] = " " if token == tokenizer.get("word_delimiter_token", "|") else token
    return tuple(letters)


class UnitVariance(nn.Module):
    """wav2vec2's feature extractor: each clip with zero mean and unit variance."""

    def forward(self, samples: Tensor) -> Tensor:
        centred = samples - samples.mean(1, keepdim=True)
        return centred / (centred.square().mean(1, keepdim=True) + 1e-7).sqrt()


class WhisperLogMel(nn.Module):
    """Whisper's feature extractor, without the padding to 30 s. Gives ``[n, mels, frames]``.

    The Fourier transform is a matrix product, which every runtime has.
    """

    basis: Tensor
    bank: Tensor

    def __init__(self, rate: int, size: int, hop: int, mels: int) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__()
        self.size, self.hop = size, hop
        waves = torch.fft.rfft(torch.hann_window(size, dtype=torch.float64).diag())
        bank = mel_filter_bank(size // 2 + 1, mels, 0.0, 8000.0, rate, "slaney", "slaney")
        basis, bank = torch.cat([waves.real, waves.imag], 1), torch.from_numpy(bank).repeat(2, 1)
        self.register_buffer("basis", basis.float(), persistent=False)
        self.register_buffer("bank", bank.float(), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        with torch.autocast(samples.device.type, enabled=False):
            padded = nn.functional.pad(samples[:, None], (self.size // 2,) * 2, "reflect")[:, 0]
            frames = padded.unfold(1, self.size, self.hop)[:, :-1]
            levels = ((frames @ self.basis).square() @ self.bank).clamp(min=1e-10).log10()
            levels = levels.maximum(levels.amax((1, 2), keepdim=True) - 8)
            return ((levels + 4) / 4).transpose(1, 2)


def whisper_layers(encoder: Any, levels: Tensor) -> list[Tensor]:
    """The states ``[n, steps, width]`` of Whisper's encoder after its stem and after each layer.

    Its own ``forward`` takes nothing but 30 s, most of which is padding for most clips.
    """
    gelu = nn.functional.gelu
    states = [gelu(encoder.conv2(gelu(encoder.conv1(levels)))).transpose(1, 2)]
    state = states[0] + encoder.embed_positions.weight[: states[0].shape[1]]
    for layer in encoder.layers:
        states.append(state := layer(state, None))
    return states


class CtcRecogniser(HubModule):
    """wav2vec2 or its kin with a CTC head, with the interface of ``Transcriber``.

    The blank changes places with the first token, as rung's is 0.
    """

    capturable = False
    order: Tensor

    def __init__(self, published: SpeechConfig) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            self.build(published.blueprint("MODEL_FOR_CTC_MAPPING"))
        self.extractor = published.feature_extractor()
        order, blank = list(range(len(published.letters))), self.body.config.pad_token_id
        order[0], order[blank] = blank, 0
        self.letters = [published.letters[number] for number in order]
        self.register_buffer("order", torch.tensor(order), persistent=False)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.body(self.extractor(samples)).logits[..., self.order]
        return logits.float().log_softmax(2), lengths * logits.shape[1] // samples.shape[1]
