"""Networks that give each token a vector in the light of its whole sequence."""

import math

import torch
from torch import Tensor, nn

from rung.nets.dense import per_layer
from rung.nets.parts import activation, initialise
from rung.nets.text.cells import CELLS, Recurrent
from rung.nets.text.dropout import Dropout
from rung.nets.text.transformer import Transformer
from rung.settings import Recipe

ENCODERS = (*CELLS, "transformer")


def encoder_of(kind: str, inputs: int, recipe: Recipe, longest: int) -> Recurrent | Transformer:
    """Build a Transformer or a recurrent encoder, as ``kind`` says."""
    if kind == "transformer":
        return Transformer(inputs, recipe, longest)
    return Recurrent(kind, inputs, recipe, recipe.bidirectional)


def input_dropout(recipe: Recipe) -> Dropout:
    """Dropout for the embeddings, at the first layer's rate."""
    return Dropout(next(iter(per_layer(recipe, "dropout")), 0.0))


def masked_max(x: Tensor, mask: Tensor) -> Tensor:
    """Max pooling over the tokens that ``mask`` marks."""
    x = x.masked_fill(~mask[..., None], -math.inf)
    return x.max(1).values if x.is_cpu else x.amax(1)  # whose gradient needs no scatter


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Mean pooling over the tokens that ``mask`` marks."""
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class TextCNN(nn.Module):
    """1D convolutions with max pooling over time (Kim, 2014).

    It gives the strongest match of each filter anywhere in a sequence.
    """

    def __init__(self, inputs: int, filters: int, spans: tuple[int, ...], recipe: Recipe) -> None:
        super().__init__()
        self.spans, self.width = spans, filters * len(spans)
        self.layers = nn.ModuleList(
            nn.Conv1d(inputs, filters, span, padding=span // 2) for span in spans
        )
        self.activation = activation(recipe)
        initialise(self, recipe.init)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = (x * mask[..., None]).mT
        maxima = [masked_max(layer(x).mT[:, : mask.shape[1]], mask) for layer in self.layers]
        return self.activation(torch.cat(maxima, dim=1))
