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
    if kind == "transformer":
        return Transformer(inputs, recipe, longest)
    return Recurrent(kind, inputs, recipe, recipe.bidirectional)


def input_dropout(recipe: Recipe) -> Dropout:
    """Embeddings are dropped as the first layer is."""
    return Dropout(next(iter(per_layer(recipe, "dropout")), 0.0))


def masked_max(x: Tensor, mask: Tensor) -> Tensor:
    x = x.masked_fill(~mask[..., None], -math.inf)
    return x.max(1).values if x.is_cpu else x.amax(1)  # whose gradient needs no scatter


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class TextCNN(nn.Module):
    """The strongest match of each filter anywhere in a sequence (Kim, 2014)."""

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
        found = [masked_max(layer(x).mT[:, : mask.shape[1]], mask) for layer in self.layers]
        return self.activation(torch.cat(found, dim=1))
