"""Sequence-to-sequence (seq2seq) models.

They pass the source through one vector (Sutskever et al., 2014), use additive attention (Bahdanau
et al., 2015), or are a Transformer.

What a decoder knows is two lists of tensors, each with a row for each output that is being
written. ``fixed`` comes from the source, and ``changing`` from the tokens so far.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from rung.nets.parts import initialise
from rung.nets.text.cells import CELLS, Cell, Recurrent
from rung.nets.text.embedding import PAD, Readout, embedding_of
from rung.nets.text.encoders import input_dropout
from rung.nets.text.transformer import Transformer
from rung.settings import Recipe

TRANSLATORS = ("transformer", *CELLS, *(f"{cell}-attention" for cell in CELLS))
Tensors = list[Tensor]


class Translator(nn.Module, ABC):
    """The base of the encoder-decoder models."""

    def __init__(self, sources: int, targets: int, recipe: Recipe) -> None:
        super().__init__()
        self.embedding = embedding_of(recipe, sources)
        self.targets = embedding_of(recipe.changed(token_dropout=0.0), targets, main=False)
        self.dropout = input_dropout(recipe)
        self.readout = Readout(recipe.hidden[-1] if recipe.hidden else 1, self.targets)

    @abstractmethod
    def encode(self, source: Tensor) -> tuple[Tensors, Tensors]: ...

    @abstractmethod
    def decode(self, x: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        """From the embeddings of more tokens to their last hidden layer."""

    def forward(self, source: Tensor, previous: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Scores for the token after each of ``previous``, or after those that ``wanted`` marks."""
        return self.forward_from(*self.encode(source), previous, wanted)

    def forward_from(
        self, fixed: Tensors, changing: Tensors, previous: Tensor, wanted: Tensor | None = None
    ) -> Tensor:
        """As ``forward``, for a source that ``begin`` has already encoded."""
        hidden, _ = self.decode(self.dropout(self.targets(previous)), fixed, changing)
        return self.readout(hidden if wanted is None else hidden[wanted], self.targets.weight)

    @abstractmethod
    def begin(self, source: Tensor) -> tuple[Tensors, Tensors]:
        """The state for ``step``, with as many tensors as after any step."""

    def step(self, tokens: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        """The log probabilities of what follows one more token in each row."""
        hidden, changing = self.decode(self.targets(tokens[:, None]), fixed, changing)
        return self.readout(hidden[:, 0], self.targets.weight).log_softmax(1), changing

    def attention(self, source: Tensor, previous: Tensor) -> Tensor | None:
        """``[n, previous, source]``: where each output token looks, if it looks anywhere."""
        return None

    def _mean_attention(self, modules: list[Any], source: Tensor, previous: Tensor) -> Tensor:
        maps = []
        hooks = [
            module.register_forward_pre_hook(lambda m, given: maps.append(self._weights(m, given)))
            for module in modules
        ]
        self(source, previous)
        for hook in hooks:
            hook.remove()
        return torch.stack(maps).mean(0)

    @staticmethod
    def _weights(module: Any, given: tuple[Tensor, ...]) -> Tensor:
        queries, keys, _, mask, *_ = given
        return module.shares(queries, keys, mask)


class RnnSeq2Seq(Translator):
    """A recurrent encoder-decoder without attention.

    All that the decoder learns of the source is the encoder's last state.
    """

    def __init__(self, sources: int, targets: int, recipe: Recipe) -> None:
        super().__init__(sources, targets, recipe)
        kind, inputs = str(recipe.model), self.embedding.embedding_dim
        self.encoder = Recurrent(kind, inputs, recipe, recipe.bidirectional)
        self.decoder = Recurrent(kind, inputs + self.encoder.width, recipe, both_ways=False)

    def encode(self, source: Tensor) -> tuple[Tensors, Tensors]:
        mask = source != PAD
        outputs = self.encoder(self.dropout(self.embedding(source)), mask)
        return [self.encoder.last(outputs, mask)], []

    def begin(self, source: Tensor) -> tuple[Tensors, Tensors]:
        fixed, _ = self.encode(source)
        return fixed, self.decoder.empty_states(fixed[0])

    def decode(self, x: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        summary = fixed[0][:, None].expand(-1, x.shape[1], -1)
        return self.decoder.forward_from(torch.cat([x, summary], dim=2), changing)


class AdditiveAttention(nn.Module):
    """Bahdanau attention: a source position's weight is the softmax of v·tanh(Ws + Uh)."""

    def __init__(self, queries: int, values: int) -> None:
        super().__init__()
        width = min(queries, 64)
        self.query, self.key = nn.Linear(queries, width), nn.Linear(values, width, bias=False)
        self.energy = nn.Linear(width, 1, bias=False)
        initialise(self, "lecun")

    def shares(self, queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        energies = self.energy(torch.tanh(self.query(queries)[:, :, None] + keys[:, None]))
        return energies[..., 0].masked_fill(~mask[:, None], -math.inf).softmax(2)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        return self.shares(queries, keys, mask) @ values


class AttentionSeq2Seq(Translator):
    """A recurrent encoder-decoder with additive attention.

    A first recurrent layer asks where to look, and the others read what it finds. As no context
    feeds that first layer, all steps of training run in fused kernels.
    """

    def __init__(self, sources: int, targets: int, recipe: Recipe) -> None:
        super().__init__(sources, targets, recipe)
        kind, inputs = str(recipe.model).removesuffix("-attention"), self.embedding.embedding_dim
        self.encoder = Recurrent(kind, inputs, recipe, recipe.bidirectional)
        width = recipe.hidden[0]
        self.asker = Cell(kind, inputs, width, recipe.truncate)
        self.bridge = nn.Linear(self.encoder.width, self.asker.state_width)
        self.additive = AdditiveAttention(width, self.encoder.width)
        self.decoder = Recurrent(kind, width + self.encoder.width, recipe, both_ways=False)

    def encode(self, source: Tensor) -> tuple[Tensors, Tensors]:
        mask = source != PAD
        outputs = self.encoder(self.dropout(self.embedding(source)), mask)
        first = torch.tanh(self.bridge(self.encoder.last(outputs, mask)))
        return [self.additive.key(outputs), outputs, mask], [first]

    def begin(self, source: Tensor) -> tuple[Tensors, Tensors]:
        fixed, (first,) = self.encode(source)
        return fixed, [first, *self.decoder.empty_states(first)]

    def decode(self, x: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        queries, asked = self.asker(x, changing[0])
        both = torch.cat([self.dropout(queries), self.additive(queries, *fixed)], dim=2)
        hidden, states = self.decoder.forward_from(both, changing[1:])
        return hidden, [asked, *states]

    def attention(self, source: Tensor, previous: Tensor) -> Tensor:
        return self._mean_attention([self.additive], source, previous)


class TransformerSeq2Seq(Translator):
    """A Transformer encoder-decoder."""

    def __init__(self, sources: int, targets: int, recipe: Recipe, longest: int) -> None:
        super().__init__(sources, targets, recipe)
        self.encoder = Transformer(self.embedding.embedding_dim, recipe, longest)
        self.decoder = Transformer(self.targets.embedding_dim, recipe, longest, has_source=True)

    def _cross_attentions(self) -> list[Any]:
        return [block.source for block in self.decoder.blocks]

    def encode(self, source: Tensor) -> tuple[Tensors, Tensors]:
        mask = source != PAD
        outputs = self.encoder(self.dropout(self.embedding(source)), mask)
        layers = self._cross_attentions()
        return [mask, *(part for layer in layers for part in layer.entries(outputs))], []

    def begin(self, source: Tensor) -> tuple[Tensors, Tensors]:
        return self.encode(source)[0], self.decoder.empty_caches(source.shape[0])

    def decode(self, x: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        return self.decoder.forward_from(x, changing, fixed)

    def attention(self, source: Tensor, previous: Tensor) -> Tensor:
        """The mean over the heads of the upper half of the layers, which align best."""
        sources = self._cross_attentions()
        return self._mean_attention(sources[len(sources) // 2 :], source, previous)


def translator_of(sources: int, targets: int, recipe: Recipe, longest: int) -> Translator:
    """Build the seq2seq model that ``recipe.model`` names."""
    if recipe.model == "transformer":
        return TransformerSeq2Seq(sources, targets, recipe, longest)
    return (RnnSeq2Seq if recipe.model in CELLS else AttentionSeq2Seq)(sources, targets, recipe)
