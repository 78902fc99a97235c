"""The conventions of a pretrained model that writes text, as its own files give them."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from rung.core.errors import RungError
from rung.nets.decoders import OFFSET, SpecialTokens
from rung.nets.hub import Blueprint, parse_config
from rung.nets.source import Source
from rung.nets.text.embedding import END, UNKNOWN
from rung.nets.text.hub import PretrainedConfig

_ATTENTION = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class GeneratorConfig(PretrainedConfig):
    """All of a pretrained generator but its weights. ``generation`` is its generation config."""

    generation: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, download: bool = True) -> Self:
        """Read and check the files of the model ``name``, and fetch its weights."""
        published = super().of(name, download)
        source = Source(name, download=download, commit=published.revision)
        source.weights()
        return replace(published, generation=source.json("generation_config.json", optional=True))

    @staticmethod
    def check(name: str, config: dict[str, Any]) -> None:
        """Refuse all but Transformers that write. BERT has a causal head, but looks ahead."""
        import transformers

        parsed = parse_config(config)
        if parsed.is_encoder_decoder:
            writes = type(parsed) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        else:
            writes = type(parsed) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            writes &= type(parsed) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
            writes &= hasattr(parsed, "num_attention_heads")
            writes &= set(getattr(parsed, "layer_types", None) or ()) <= _ATTENTION
        if not writes:
            raise RungError(
                f"{name}, of type {parsed.model_type!r}, is no Transformer that writes text. "
                "Choose another --model, such as google/flan-t5-small or distilbert/distilgpt2."
            )

    @cached_property
    def _parsed(self) -> Any:
        return parse_config(self.config)

    @property
    def is_seq2seq(self) -> bool:
        return bool(self._parsed.is_encoder_decoder)

    @property
    def positions(self) -> int | None:
        """The most tokens that it reads, if there is a limit."""
        return getattr(self._parsed, "max_position_embeddings", None)

    @property
    def tokens(self) -> int:
        return int(self._parsed.vocab_size) + OFFSET

    @property
    def tasks(self) -> dict[str, dict[str, Any]]:
        """The options of each task that it was trained on, such as T5's prefixes."""
        return self.config.get("task_specific_params") or {}

    def option(self, name: str, task: str | None = None) -> Any:
        """An option of generation: the ``task``'s, the generation config's, or the config's."""
        places = self.tasks.get(task or "", {}), self.generation, self.config
        given = (place[name] for place in places if place.get(name) is not None)
        return next(given, getattr(self._parsed, name, None))

    @cached_property
    def ends(self) -> tuple[int, ...]:
        """The tokens that end a text, by the model's own numbers."""
        ends = self.option("eos_token_id")
        if ends is None:
            raise RungError(f"The config of {self.name} names no eos_token_id to end a text with.")
        return tuple(ends) if isinstance(ends, list) else (ends,)

    @cached_property
    def unknown(self) -> int | None:
        """The token for what the tokenizer cannot spell. One that works on bytes has none."""
        model = json.loads(self.tokenizer)["model"]
        token = model.get("unk_token")
        number = self._tokenizer.token_to_id(token) if token else model.get("unk_id")
        return None if number in self.ends else number

    @cached_property
    def around(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The special tokens that the tokenizer puts before a text and after it."""
        encoding = self._tokenizer.encode("a")
        inside = [place for place, mark in enumerate(encoding.special_tokens_mask) if not mark]
        return tuple(encoding.ids[: inside[0]]), tuple(encoding.ids[inside[-1] + 1 :])

    @property
    def start(self) -> int:
        """The token that a causal model's text follows."""
        start = self.around[0][0] if self.around[0] else self.option("bos_token_id")
        return self.ends[0] if start is None else start

    @property
    def decoder_prefix(self) -> tuple[int, ...]:
        """The tokens that an encoder-decoder's output begins with: BART's are two."""
        start, forced = self.option("decoder_start_token_id"), self.option("forced_bos_token_id")
        leading = self.around[0] if forced is None else (forced,)
        return (self.start if start is None else start, *leading)

    def special_tokens(self, prefix: tuple[int, ...], ends: tuple[int, ...]) -> SpecialTokens:
        banned = tuple(self.option("suppress_tokens") or ())
        return SpecialTokens(prefix, ends, banned, self.unknown)

    def own_numbers(self, texts: list[str]) -> list[list[int]]:
        """Tokenise the texts, without special tokens, by the model's own numbers."""
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def renumbering(self, ends: tuple[int, ...]) -> dict[int, int]:
        """The tokens whose number in rung is not their own plus ``OFFSET``."""
        return dict.fromkeys(ends, END) | ({} if self.unknown is None else {self.unknown: UNKNOWN})

    def decode(self, own: list[int]) -> str:
        """The text of tokens, by the model's own numbers. Special tokens have none."""
        return str(self._tokenizer.decode(own))

    def blueprint(self, dropout: float = 0.0) -> Blueprint:
        """The model, with ``dropout`` wherever its config has any."""
        rates = {
            name: dropout if rate and "layerdrop" not in name else 0.0
            for name, rate in self._parsed.to_dict().items()
            if isinstance(rate, float) and "drop" in name
        }
        kind = "SEQ_TO_SEQ_CAUSAL" if self.is_seq2seq else "CAUSAL"
        return Blueprint.of(self.config | rates, "input_ids", f"MODEL_FOR_{kind}_LM_MAPPING")
