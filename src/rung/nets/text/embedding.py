"""Token embeddings, and the tied output layer that scores tokens by them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.settings import Recipe

PAD, UNKNOWN, START, END = range(4)


class Embedding(nn.Embedding):
    """A token embedding with token dropout.

    Its vectors are of about unit length, and are given out with entries of about unit size.

    In training, the share ``unknown`` of the ordinary tokens is read as the unknown one, or
    each token by its own entry of ``chances``.
    """

    chances: Tensor | None

    def __init__(self, tokens: int, width: int, unknown: float = 0.0) -> None:
        super().__init__(tokens, width)
        self.unknown = unknown
        self.register_buffer("chances", None, persistent=False)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, 0.0, self.embedding_dim**-0.5)

    def forward(self, ids: Tensor) -> Tensor:
        if self.training and self.unknown:
            chances = self.unknown if self.chances is None else self.chances[ids]
            hidden = torch.rand(ids.shape, device=ids.device) < chances
            ids = ids.masked_fill(hidden & (ids > END), UNKNOWN)
        return super().forward(ids) * self.embedding_dim**0.5

    def drop_rare_tokens(self, counts: Tensor) -> None:
        """Hide rare tokens more often, as new text will lack them (Kiperwasser and Goldberg, 2016).

        A token that is counted once is hidden half the time, if ``unknown`` is a tenth.
        """
        rare = 10 * self.unknown / (10 * self.unknown + counts.clamp(min=1))
        self.chances = rare.clamp(min=self.unknown / 2).float()

    @torch.no_grad()
    def start_from(self, ids: Tensor, vectors: Tensor) -> None:
        """Initialise the tokens ``ids`` from pretrained vectors.

        The vectors keep their directions and their relative lengths.
        """
        self.weight[ids] = vectors / vectors.square().sum(1).mean().sqrt().clamp(min=1e-12)


def embedding_of(recipe: Recipe, tokens: int, *, main: bool = True) -> Embedding:
    """Build the recipe's embedding for so many ``tokens``.

    ``main`` marks the table of the inputs, which may start from stored vectors.
    """
    width = recipe.embedding or (recipe.hidden[0] if recipe.hidden else 128)
    table = Embedding(tokens, width, recipe.token_dropout)
    return table.requires_grad_(not (main and recipe.freeze_embeddings))


class Readout(nn.Module):
    """An output layer with tied weights (Press and Wolf, 2017).

    It scores each token by its own embedding, so one table serves both ways. It starts small: the
    first predictions are nearly even.
    """

    def __init__(self, width: int, table: Embedding) -> None:
        super().__init__()
        self.project = nn.Linear(width, table.embedding_dim, bias=False)
        self.bias = nn.Parameter(torch.zeros(table.num_embeddings))
        nn.init.normal_(self.project.weight, 0.0, 0.3 * width**-0.5)

    def forward(self, hidden: Tensor, table: Tensor) -> Tensor:
        return functional.linear(self.project(hidden), table, self.bias)
