"""Sentence encoders: a pretrained model's token states, pooled as its own files say.

The files are those of sentence-transformers (Reimers and Gurevych, 2019). Only their JSON and
safetensors are read: no class that they name is imported.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.core.errors import RungError
from rung.nets.source import Source
from rung.nets.text.embedding import PAD
from rung.nets.text.encoders import masked_max, masked_mean
from rung.nets.text.hub import HubText, PretrainedConfig
from rung.nets.transfer import Backbone

SIMILARITY_SCALE = 16.0
"""The spread of a pair's cosine among its standardised features, which would otherwise drown it."""

_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = {
    kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)
}
_E5_PREFIX = "query: "
_E5_NAME = re.compile(r"\be5-(small|base|large)(?!-instruct)")


@dataclass(frozen=True)
class Step:
    """A module after the pooling. ``folder`` has its weights, and ``width`` is its output's."""

    kind: Literal["Dense", "LayerNorm", "Normalize"]
    folder: str = ""
    width: int | None = None
    bias: bool = True
    activation: str = "Identity"


@dataclass(frozen=True)
class Conventions:
    """How a model's makers turn a text into one vector. The defaults are for a plain encoder.

    ``prefix`` goes before each text, and the first ``unpooled`` tokens are left out of the pooling.
    The model was trained on texts of up to ``max_tokens``.
    """

    prefix: str = ""
    lowercase: bool = False
    max_tokens: int | None = None
    pooling: tuple[str, ...] = ("mean",)
    unpooled: int = 0
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, published: PretrainedConfig, source: Source) -> Self:
        """Read the conventions from the model's files."""
        pooling, steps, name = dict[str, Any](), [], published.name
        for module in source.json("modules.json", optional=True, holds=list):
            kind, folder = module.get("type", "").rpartition(".")[2], f"{module.get('path')}/"
            if kind in ("Transformer", "Dropout"):
                continue
            if not re.fullmatch(r"\w[\w.-]*/", folder):
                raise RungError(f"The modules.json of {name} points outside its folder.")
            if kind == "Pooling":
                pooling = source.json(f"{folder}config.json")
            else:
                steps.append(_read_step(kind, folder, source))
        flagged = [
            mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(f"pooling_mode_{flag}")
        ]
        modes = pooling.get("pooling_mode") or flagged or "mean"
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        if strange := set(modes) - _POOLING_FLAGS.keys():
            raise RungError(f"{name} pools by {min(strange)!r}, which rung cannot do.")
        prefix, unpooled = _read_prefix(source), 0
        if prefix and not pooling.get("include_prompt", True):
            unpooled = len(published.encode([prefix])[0]) + (published.frame[0] is not None)
        reading = source.json("sentence_bert_config.json", optional=True)
        lowercase, most = bool(reading.get("do_lower_case")), reading.get("max_seq_length")
        return cls(prefix, lowercase, most, modes, unpooled, tuple(steps))

    def prepare(self, text: str) -> str:
        """``text`` as the tokenizer is to get it."""
        return (self.prefix + text).lower() if self.lowercase else self.prefix + text


def _read_step(kind: str, folder: str, source: Source) -> Step:
    if kind == "Normalize":
        return Step("Normalize")
    if kind == "LayerNorm":
        return Step("LayerNorm", folder)
    config = source.json(f"{folder}config.json") if kind == "Dense" else {}
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if "out_features" not in config or activation not in _ACTIVATIONS or config.get("use_residual"):
        raise RungError(
            f"rung cannot run the module {folder[:-1]} of {source.name}. Choose another --model."
        )
    return Step("Dense", folder, config["out_features"], config.get("bias", True), activation)


def _read_prefix(source: Source) -> str:
    """The model's prompt for classifying, or else its default one, or else that of e5.

    The e5 models name theirs only in their model card.
    """
    config = source.json("config_sentence_transformers.json", optional=True)
    prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
    for name in ("classification", (config.get("default_prompt_name") or "").lower()):
        if prompts.get(name):
            return str(prompts[name])
    if prompts.get("query") == _E5_PREFIX or _E5_NAME.search(source.name):
        return _E5_PREFIX
    card = source.find("README.md", optional=True)
    return _E5_PREFIX if card and f'start with "{_E5_PREFIX}"'.encode() in card.read_bytes() else ""


def pool(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """From ``[n, tokens, width]`` to ``[n, width]``, over the tokens of ``mask``."""
    places = torch.arange(1, mask.shape[1] + 1, device=mask.device) * mask
    if mode == "max":
        return masked_max(states, mask)
    if mode == "mean_sqrt_len_tokens":
        return masked_mean(states, mask) * mask.sum(1, keepdim=True).sqrt()
    if mode == "weightedmean":
        return (states * places[..., None]).sum(1) / places.sum(1, keepdim=True)
    if mode == "cls":
        mask = mask & (mask.long().cumsum(1) == 1)
    if mode == "lasttoken":
        mask = places == places.amax(1, keepdim=True)
    return masked_mean(states, mask)


class _StepModule(nn.Module):
    """A ``Step`` on vectors of ``width``. Its tensors have the names of sentence-transformers."""

    def __init__(self, step: Step, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, step.width, step.bias) if step.width else nn.Identity()
        self.norm = nn.LayerNorm(width) if step.kind == "LayerNorm" else nn.Identity()
        self.activation: Callable[[Tensor], Tensor] = (
            functional.normalize if step.kind == "Normalize" else _ACTIVATIONS[step.activation]()
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.norm(self.linear(vectors)))


class SentenceEncoder(Backbone):
    """The features of a text, or of a ``pair`` of texts with the vectors u and v.

    A pair has u, v, |u - v| and u * v (Conneau et al., 2017), and their cosine.
    """

    def __init__(self, encoder: HubText, conventions: Conventions, pair: bool = False) -> None:
        width, steps = encoder.width * len(conventions.pooling), []
        with torch.random.fork_rng(devices=[]):
            for step in conventions.steps:
                steps.append(_StepModule(step, width))
                width = step.width or width
        super().__init__(4 * width + 1 if pair else width)
        self.encoder, self.steps = encoder, nn.Sequential(*steps)
        self.conventions, self.pair = conventions, pair

    def load_steps(self, source: Source) -> Self:
        """Load the published weights of the modules after the pooling, and return this module."""
        for step, module in zip(self.conventions.steps, self.steps, strict=True):
            try:
                module.load_state_dict(source.weights(step.folder) if step.folder else {})
            except RuntimeError as error:
                raise RungError(
                    f"The weights in {step.folder} of {source.name} do not fit its config: {error}."
                ) from error
        return self

    def freeze_early_layers(self) -> None:
        self.encoder.freeze_early_layers()

    def standardise(self, raw: np.ndarray, rows: np.ndarray) -> np.ndarray:
        features = super().standardise(raw, rows)
        if self.pair:
            self.spread[-1] /= SIMILARITY_SCALE
            features[:, -1] *= SIMILARITY_SCALE
        return features

    def embed(self, ids: Tensor) -> Tensor:
        """Each text's vector, as sentence-transformers would give it."""
        places = torch.arange(ids.shape[1], device=ids.device)
        mask = (ids != PAD) & (places >= self.conventions.unpooled)
        mask = mask | ((places == 0) & ~mask.any(1, keepdim=True))
        states = self.encoder(ids)
        return self.steps(torch.cat([pool(states, mask, m) for m in self.conventions.pooling], 1))

    def forward(self, ids: Tensor, second_ids: Tensor | None = None) -> Tensor:
        u = self.embed(ids)
        if second_ids is None:
            return self.scaled(u)
        v = self.embed(second_ids)
        cosine = functional.cosine_similarity(u, v)[:, None]
        # Products of a unit vector's entries are far smaller than the entries.
        product = u * v / u.square().mean(1, keepdim=True).sqrt().clamp(min=1e-6)
        return self.scaled(torch.cat([u, v, (u - v).abs(), product, cosine], 1))
