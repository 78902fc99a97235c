"""Any text encoder that transformers knows. Its tokens are numbered from 1, as 0 is padding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from rung.errors import RungError
from rung.nets.hub import Blueprint, HubModule
from rung.nets.source import Source
from rung.nets.text.embedding import PAD
from rung.nets.text.encoders import masked_mean
from rung.nets.transfer import Standardised

USUAL = "sentence-transformers/all-MiniLM-L6-v2"
FIXED_SHARE = 0.5
"""Of an encoder's layers. The early ones are general, and leaving them saves their gradients."""
_LAYER = re.compile(r"\.(\d+)\.")


@dataclass(frozen=True)
class PretrainedConfig:
    """All of a model but its weights. ``tokenizer`` is the text of its ``tokenizer.json``, and
    ``revision`` its commit on the Hub."""

    name: str
    config: dict[str, Any]
    tokenizer: str
    revision: str | None = None

    @classmethod
    def of(cls, name: str, download: bool = True) -> Self:
        source = Source(name, download=download)
        if not (config := source.json("config.json")):
            raise RungError(f"{name} has no config.json, so it is no model of transformers.")
        Blueprint.of(config, "input_ids")
        if (path := source.find("tokenizer.json")) is None:
            raise RungError(f"{name} has no tokenizer.json, the only tokenizer that rung reads.")
        return cls(name, config, path.read_text("utf-8"), source.commit)

    @property
    def longest(self) -> int:
        """RoBERTa and its kin keep two positions for themselves."""
        return int(self.config.get("max_position_embeddings", 512)) - 2

    @cached_property
    def _cutter(self) -> Any:
        from tokenizers import Tokenizer

        try:
            cutter = Tokenizer.from_str(self.tokenizer)
        except Exception as error:  # tokenizers raises nothing narrower
            raise RungError(f"Cannot read the tokenizer.json of {self.name}: {error}.") from error
        cutter.no_padding()
        cutter.no_truncation()
        cutter.encode_special_tokens = True  # "[SEP]" in a user's text is text
        return cutter

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        found = self._cutter.encode_batch_fast(list(texts), add_special_tokens=False)
        return [[number + 1 for number in one.ids] for one in found]

    @cached_property
    def frame(self) -> tuple[int | None, int | None]:
        """The tokens that go before and after a text, such as [CLS] and [SEP]."""
        one = self._cutter.encode("a")
        first, last = (
            one.ids[end] + 1 if one.special_tokens_mask[end] else None for end in (0, -1)
        )
        return first, last


class HubText(HubModule):
    """From ``[n, tokens]`` to ``[n, tokens, width]``."""

    def __init__(self, published: PretrainedConfig) -> None:
        super().__init__()
        self.name, self.revision = published.name, published.revision
        with torch.random.fork_rng(devices=[]):
            self.build(Blueprint.of(published.config, "input_ids"))
        self.width: int = self.body.config.hidden_size
        self.padding: int = getattr(self.body.config, "pad_token_id", None) or 0

    def loaded(self, download: bool = True) -> Self:
        """With its published weights."""
        source = Source(self.name, download=download, commit=self.revision)
        try:
            self.body.load_state_dict(self.blueprint.renamed(source.weights()))
        except RuntimeError as error:
            raise RungError(
                f"The weights of {self.name} do not fit its config: {error}."
            ) from error
        return self

    def fix_early_layers(self) -> Self:
        """The embeddings stay as they are too: few words would move, and away from the rest."""
        layers = {name: _LAYER.search(f".{name}") for name, _ in self.body.named_parameters()}
        count = max((int(found[1]) + 1 for found in layers.values() if found), default=0)
        for name, parameter in self.body.named_parameters():
            found = layers[name]
            early = int(found[1]) < int(FIXED_SHARE * count) if found else "embed" in name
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


class MeanPooledEncoder(Standardised):
    """A text's features: the mean over its tokens."""

    def __init__(self, encoder: HubText) -> None:
        super().__init__(encoder.width)
        self.encoder = encoder

    def forward(self, ids: Tensor) -> Tensor:
        mask = ids != PAD
        mask[:, 0] = True
        return self.scaled(masked_mean(self.encoder(ids), mask))


class FirstPieces(nn.Module):
    """A word's features: those of its first token, which ``firsts`` points to."""

    def __init__(self, encoder: HubText) -> None:
        super().__init__()
        self.encoder, self.dropout = encoder, nn.Dropout(0.1)

    def forward(self, ids: Tensor, firsts: Tensor) -> Tensor:
        rows = torch.arange(ids.shape[0], device=ids.device)[:, None]
        return self.dropout(self.encoder(ids)[rows, firsts])
