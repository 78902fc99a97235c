"""The Transformer of Vaswani et al. (2017), normalised before each part (Xiong et al., 2020).

Rotary positions follow Su et al. (2021). A *cache* holds each layer's keys and values so far, as
``[n, 2, heads, tokens, width]``, so that a token that is written costs one step and not a pass.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.core.errors import RungError
from rung.nets.dense import per_layer
from rung.nets.parts import activation, initialise
from rung.nets.text.dropout import Dropout
from rung.settings import Recipe

EXPANSION = 3


def angles(start: int, count: int, width: int, device: torch.device) -> Tensor:
    """The angles ``[count, width / 2]`` of a positional encoding: position ÷ 10000^(2i / width)."""
    rates = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    return torch.arange(start, start + count, device=device)[:, None] * rates


def sinusoids(start: int, count: int, width: int, device: torch.device) -> Tensor:
    """The sinusoidal positional encoding: sines in the even columns and cosines in the odd ones."""
    turned = angles(start, count, width, device)
    return torch.stack([turned.sin(), turned.cos()], dim=2).flatten(1)


def _rotate(x: Tensor, turns: Tensor | None) -> Tensor:
    """Apply rotary positions (RoPE) to ``[n, tokens, heads, width]``.

    Each pair of columns is turned as a complex number.

    ONNX has none of those, so in an export ``turns`` are the angles.
    """
    if turns is None:
        return x
    if not turns.is_complex():
        (a, b), cos, sin = x.unflatten(3, (-1, 2)).unbind(4), turns.cos(), turns.sin()
        cos, sin = cos[:, None], sin[:, None]
        return torch.stack([a * cos - b * sin, a * sin + b * cos], 4).flatten(3)
    pairs = torch.view_as_complex((x if x.itemsize > 2 else x.float()).unflatten(3, (-1, 2)))
    return torch.view_as_real(pairs * turns[:, None]).flatten(3).to(x.dtype)


class Attention(nn.Module):
    """Multi-head scaled dot-product attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )

    def _split(self, x: Tensor, turns: Tensor | None = None) -> Tensor:
        return _rotate(x.unflatten(2, (self.heads, -1)), turns).transpose(1, 2)

    def entries(self, x: Tensor, turns: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The keys and the values of ``x``."""
        return self._split(self.key(x), turns), self._split(self.value(x))

    def forward(
        self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, turns: Tensor | None
    ) -> Tensor:
        """Attend from ``x`` to the keys and values.

        ``mask`` marks the keys that are no padding. Without one, no token sees a later one.
        """
        queries, earlier = self._split(self.query(x), turns), keys.shape[2] - x.shape[1]
        seen = None if mask is None else mask[:, None, None]
        if mask is None and earlier and x.shape[1] > 1:
            seen = x.new_ones(x.shape[1], keys.shape[2], dtype=torch.bool).tril(earlier)
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, seen, is_causal=mask is None and not earlier
        )
        return self.out(mixed.transpose(1, 2).flatten(2))

    def shares(self, x: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """``[n, queries, keys]``: the weights that the fused kernel hides, as the heads' mean."""
        scores = self._split(self.query(x)) @ keys.mT / math.sqrt(keys.shape[3])
        return scores.masked_fill(~mask[:, None, None], -math.inf).softmax(3).mean(1)


class Block(nn.Module):
    """A Transformer block: self-attention, any cross-attention, and a feed-forward layer."""

    def __init__(self, recipe: Recipe, heads: int, dropout: float, has_source: bool) -> None:
        super().__init__()
        width = recipe.hidden[0]
        self.own_norm, self.own = nn.LayerNorm(width), Attention(width, heads)
        self.source_norm = nn.LayerNorm(width) if has_source else nn.Identity()
        self.source = Attention(width, heads) if has_source else None
        self.dense_norm = nn.LayerNorm(width)
        self.widen = nn.Linear(width, EXPANSION * width, bias=False)
        self.activation = activation(recipe)
        self.narrow = nn.Linear(EXPANSION * width, width, bias=False)
        self.dropout = Dropout(dropout)
        initialise(self, recipe.init)
        ends = [self.own.out, self.narrow, *([self.source.out] if self.source else [])]
        for layer in ends:  # so that the sum of all blocks starts no larger than its input
            layer.weight.data /= math.sqrt(len(ends) * len(recipe.hidden))

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        turns: Tensor | None,
        cache: Tensor | None = None,
        source: tuple[Tensor, Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        normed = self.own_norm(x)
        keys, values = self.own.entries(normed, turns)
        if cache is not None:
            cache = torch.cat([cache.to(keys.dtype), torch.stack([keys, values], 1)], dim=3)
            keys, values = cache.unbind(1)
        x = x + self.dropout(self.own(normed, keys, values, mask, turns))
        if self.source is not None and source is not None:
            x = x + self.dropout(self.source(self.source_norm(x), *source, None))
        return x + self.dropout(self.narrow(self.activation(self.widen(self.dense_norm(x))))), cache


class Transformer(nn.Module):
    """A Transformer with a block for each of ``recipe.hidden``, for up to ``longest`` tokens."""

    def __init__(self, inputs: int, recipe: Recipe, longest: int, has_source: bool = False) -> None:
        super().__init__()
        if len(set(recipe.hidden)) != 1 or recipe.hidden[0] % 2:
            raise RungError(
                f"A Transformer's layers have one even width, unlike hidden={list(recipe.hidden)}. "
                "Use, for example, --set hidden=[128,128]."
            )
        self.width, self.positions = recipe.hidden[0], recipe.positions
        options = range(1, recipe.attention_heads + 1)
        self.heads = max(heads for heads in options if self.width % (2 * heads) == 0)
        self.entry = nn.Identity() if inputs == self.width else nn.Linear(inputs, self.width)
        initialise(self.entry, recipe.init)
        self.places = nn.Embedding(longest, self.width) if self.positions == "learned" else None
        if self.places is not None:
            nn.init.normal_(self.places.weight, 0.0, self.width**-0.5)
        self.blocks = nn.ModuleList(
            Block(recipe, self.heads, share, has_source) for share in per_layer(recipe, "dropout")
        )
        self.norm = nn.LayerNorm(self.width)

    def _add_positions(self, x: Tensor, start: int) -> tuple[Tensor, Tensor | None]:
        x, count = self.entry(x), x.shape[1]
        if self.places is not None:
            places = torch.arange(start, start + count, device=x.device)
            return x + self.places(places) * self.width**0.5, None
        if self.positions == "sinusoidal":
            return x + sinusoids(start, count, self.width, x.device), None
        turned = angles(start, count, self.width // self.heads, x.device)
        if torch.compiler.is_exporting():
            return x, turned
        return x, torch.complex(turned.cos(), turned.sin())

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Encode bidirectionally: every token sees all that ``mask`` marks."""
        x, turns = self._add_positions(x, 0)
        for block in self.blocks:
            x, _ = block(x, mask, turns)
        return self.norm(x)

    def empty_caches(self, count: int) -> list[Tensor]:
        """Each block's key-value cache for ``count`` sequences, before any token."""
        shape = (count, 2, self.heads, 0, self.width // self.heads)
        return [self.norm.weight.new_zeros(shape) for _ in self.blocks]

    def forward_from(
        self, x: Tensor, caches: list[Tensor], source: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Decode causally: each token sees those before it. With no ``caches``, none are kept.

        ``source`` is a mask, and then each block's keys and values.
        """
        x, turns = self._add_positions(x, caches[0].shape[3] if caches else 0)
        after = []
        for layer, block in enumerate(self.blocks):
            seen = source and (source[1 + 2 * layer], source[2 + 2 * layer], source[0])
            x, cache = block(x, None, turns, caches[layer] if caches else None, seen)
            after += [cache] if caches else []
        return self.norm(x), after
