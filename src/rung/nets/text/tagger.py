"""Sequence tagging from each word, its spelling and its sentence (Ma and Hovy, 2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.nets.text.crf import CRF
from rung.nets.text.embedding import PAD, Embedding, embedding_of
from rung.nets.text.encoders import TextCNN, encoder_of, input_dropout
from rung.settings import Recipe

SHAPES = 32
_CHARACTER, _SHAPE = 32, 16
MISS_MARGIN = 2.0
"""In training, a word of an entity must beat tag 0, the outside, by this much (Mohit et al., 2012).
Without it, names that training lacks are missed far more often than false ones are found."""


class WordEncoder(nn.Module):
    """Encodes words ``[n, words]`` in context, with their shapes' codes and their characters."""

    def __init__(self, words: int, characters: int, recipe: Recipe, longest: int) -> None:
        super().__init__()
        self.embedding = embedding_of(recipe, words)
        self.shapes = Embedding(SHAPES, _SHAPE)
        inputs = self.embedding.embedding_dim + _SHAPE + recipe.character_width
        self.spelling = None
        if recipe.character_width:
            self.characters = Embedding(characters, _CHARACTER)
            self.spelling = TextCNN(_CHARACTER, recipe.character_width, (3,), recipe)
        self.dropout = input_dropout(recipe)
        self.encoder = encoder_of(str(recipe.model), inputs, recipe, longest)
        self.width = self.encoder.width

    def forward(self, words: Tensor, shapes: Tensor, characters: Tensor) -> Tensor:
        mask = words != PAD
        parts = [self.embedding(words), self.shapes(shapes)]
        if self.spelling is not None:
            parts.append(self._encode_characters(self.spelling, characters, mask))
        return self.encoder(self.dropout(torch.cat(parts, dim=2)), mask)

    def _encode_characters(self, spelling: nn.Module, characters: Tensor, mask: Tensor) -> Tensor:
        """Each word's features from a CNN over its characters.

        An export or a GPU reads the padding too, so that no shape depends on ``mask``.
        """
        every = torch.compiler.is_exporting() or not mask.is_cpu
        letters = characters.flatten(0, 1) if every else characters[mask]
        # Even a word of padding has a first letter, so that its maximum is finite.
        first = torch.arange(letters.shape[1], device=letters.device) == 0
        spelled = spelling(self.characters(letters), (letters != PAD) | first)
        shape = (*mask.shape, spelled.shape[1])
        if every:
            return torch.where(mask[..., None], spelled.reshape(shape), 0.0)
        return spelled.new_zeros(shape).index_put((mask,), spelled)


class Tagger(nn.Module):
    """A sequence tagger, with scores ``[n, words, tags]``. With ``allowed``, it has a CRF."""

    def __init__(self, reader: nn.Module, width: int, tags: int, allowed: Tensor | None) -> None:
        super().__init__()
        self.reader, self.head = reader, nn.Linear(width, tags)
        self.chain = None if allowed is None else CRF(allowed)
        nn.init.normal_(self.head.weight, 0.0, 0.01)
        nn.init.zeros_(self.head.bias)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head(self.reader(*inputs))

    def log_probability(self, scores: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """The log probability ``[n]`` of each sentence's ``tags``."""
        if self.chain is not None:
            if self.training:
                outside = torch.arange(scores.shape[2], device=scores.device) == 0
                scores = scores + MISS_MARGIN * ((tags != 0)[..., None] & outside)
            return self.chain.log_probability(scores, tags, mask)
        return -(functional.cross_entropy(scores.mT, tags, reduction="none") * mask).sum(1)

    def best(self, scores: Tensor, mask: Tensor) -> Tensor:
        """The likeliest tags, ``[n, words]``."""
        return scores.argmax(2) if self.chain is None else self.chain.best(scores, mask)
