"""Pretrained text encoders from transformers. Tokens are numbered from 1, as 0 is padding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.nets.hub import Blueprint, HubModule
from rung.nets.source import Source
from rung.nets.text.embedding import PAD

FROZEN_SHARE = 0.5
"""Of an encoder's layers. The early ones are general, and leaving them saves their gradients."""
_LAYER = re.compile(r"\.(\d+)\.")


def parse_tokenizer(text: str, name: str) -> Any:
    """The tokenizer in the ``tokenizer.json`` of the model ``name``. It neither pads nor cuts."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # tokenizers raises nothing narrower
        raise RungError(f"Cannot read the tokenizer.json of {name}: {error}.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
    return tokenizer


@dataclass(frozen=True)
class PretrainedConfig:
    """A pretrained text model's config and tokenizer: all of it but its weights.

    ``tokenizer`` is the text of its ``tokenizer.json``, and ``revision`` its commit on the Hub.
    """

    name: str
    config: dict[str, Any]
    tokenizer: str
    revision: str | None = None

    @classmethod
    def of(cls, name: str, download: bool = True) -> Self:
        """Read and check the config and the tokenizer of the model ``name``."""
        source = Source(name, download=download)
        if not (config := source.json("config.json")):
            raise RungError(f"{name} has no config.json, so it is no model of transformers.")
        cls.check(name, config)
        if (path := source.find("tokenizer.json")) is None:
            raise RungError(f"{name} has no tokenizer.json, the only tokenizer that rung reads.")
        return cls(name, config, path.read_text("utf-8"), source.commit)

    @staticmethod
    def check(name: str, config: dict[str, Any]) -> None:
        """Refuse a model of another kind."""
        Blueprint.of(config, "input_ids")

    def load_into(self, network: HubModule, download: bool = False) -> None:
        """Load the published weights."""
        weights = Source(self.name, download=download, commit=self.revision).weights()
        network.load_published(weights, self.name)

    @property
    def longest(self) -> int:
        """The most tokens that it reads. RoBERTa and its kin keep two positions for themselves."""
        return int(self.config.get("max_position_embeddings", 512)) - 2

    @cached_property
    def _tokenizer(self) -> Any:
        return parse_tokenizer(self.tokenizer, self.name)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise the texts, without special tokens."""
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [[number + 1 for number in encoding.ids] for encoding in encodings]

    @cached_property
    def frame(self) -> tuple[int | None, int | None]:
        """The tokens that go before and after a text, such as [CLS] and [SEP]."""
        encoding = self._tokenizer.encode("a")
        first, last = (
            encoding.ids[end] + 1 if encoding.special_tokens_mask[end] else None for end in (0, -1)
        )
        return first, last


class HubText(HubModule):
    """A text encoder of transformers, from ``[n, tokens]`` to ``[n, tokens, width]``."""

    def __init__(self, published: PretrainedConfig) -> None:
        super().__init__()
        self.published = published
        with torch.random.fork_rng(devices=[]):
            self.build(Blueprint.of(published.config, "input_ids"))
        self.width: int = self.body.config.hidden_size
        self.padding: int = getattr(self.body.config, "pad_token_id", None) or 0

    def load_pretrained(self, download: bool = True) -> Self:
        """Load the published weights, and return this module."""
        self.published.load_into(self, download)
        return self

    def freeze_early_layers(self) -> Self:
        """Freeze the early layers for fine-tuning.

        The embeddings stay as they are too: few words would move, and away from the rest.
        """
        layers = {name: _LAYER.search(f".{name}") for name, _ in self.body.named_parameters()}
        count = max((int(match[1]) + 1 for match in layers.values() if match), default=0)
        for name, parameter in self.body.named_parameters():
            match = layers[name]
            early = int(match[1]) < int(FROZEN_SHARE * count) if match else "embed" in name
            parameter.requires_grad_(not early)
        return self

    def forward(self, ids: Tensor) -> Tensor:
        if self.training and not ids.is_cpu:
            # transformers drops a mask without padding, except in a CUDA graph. With a column of
            # padding, eager and replayed steps run the same kernels.
            return self._encode(nn.functional.pad(ids, (0, 1), value=PAD))[:, :-1]
        return self._encode(ids)

    def _encode(self, ids: Tensor) -> Tensor:
        mask = ids != PAD
        mask[:, 0] = True
        numbers = torch.where(ids != PAD, ids - 1, self.padding)
        return self.body(input_ids=numbers, attention_mask=mask.long()).last_hidden_state


class FirstPieces(nn.Module):
    """A word's features: those of its first token, which ``firsts`` points to."""

    def __init__(self, encoder: HubText) -> None:
        super().__init__()
        self.encoder, self.dropout = encoder, nn.Dropout(0.1)

    def forward(self, ids: Tensor, firsts: Tensor) -> Tensor:
        rows = torch.arange(ids.shape[0], device=ids.device)[:, None]
        return self.dropout(self.encoder(ids)[rows, firsts])
