"""Word embedding models: word2vec, GloVe and a neural language model.

A context is ``[n, places]``, with -1 where it has no word.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.nets.parts import initialise
from rung.settings import Recipe

_FREQUENT = 2_000


class Embeddings(nn.Module):
    """word2vec's or GloVe's two tables. Kernels train them, on the loss that this states.

    A word and an output score ``slope`` times their product plus the output's offset. Those two
    turn GloVe's products into log odds, and are 1 and 0 for word2vec.
    """

    slope: Tensor
    offsets: Tensor

    def __init__(self, words: int, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.model = recipe, recipe.model
        self.inputs = nn.Parameter((2 * torch.rand(words, width) - 1) / width)
        start = (2 * torch.rand(words, width) - 1) / width if self.model == "glove" else None
        self.outputs = nn.Parameter(torch.zeros(words, width) if start is None else start)
        self.register_buffer("slope", torch.ones(()))
        self.register_buffer("offsets", torch.zeros(words))

    @property
    def vectors(self) -> Tensor:
        return self.look_up(slice(None))

    def look_up(self, words: Tensor | slice) -> Tensor:
        vectors = self.inputs[words]
        return vectors + self.outputs[words] if self.model == "glove" else vectors

    def products(self, contexts: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The dot products ``[n, sources, targets]``, and which sources there are."""
        present = contexts >= 0
        sources = self.inputs[contexts.clamp(min=0)] * present[..., None]
        if self.model == "cbow":
            sources = sources.sum(1, keepdim=True) / present.sum(1).clamp(min=1)[:, None, None]
            present = present.any(1, keepdim=True)
        return sources @ self.outputs[targets].mT, present

    def forward(self, contexts: Tensor, targets: Tensor, signs: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's summed loss, and its number of predictions. ``signs`` says whether each of
        the outputs ``targets`` should say yes (1) or no (-1), or is padding (0)."""
        products, present = self.products(contexts, targets)
        margins = signs[:, None] * (self.slope * products + self.offsets[targets][:, None])
        losses = (functional.softplus(-margins) * signs.abs()[:, None]).sum(2)
        return (losses * present).sum(1), present.sum(1)


class Bengio(nn.Module):
    """A feed-forward neural language model (Bengio et al., 2003).

    The words before go, side by side, through hidden layers to a softmax.

    Rare words share one class, and then a narrower softmax of their own (Grave et al., 2017).
    """

    def __init__(self, words: int, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.table = nn.Embedding(words + 1, width)
        nn.init.normal_(self.table.weight, 0.0, 0.05)
        widths = [recipe.window * width, *recipe.hidden]
        layers: list[nn.Module] = []
        for before, after in zip(widths, recipe.hidden, strict=False):
            layers += [nn.Linear(before, after), nn.Tanh()]
        self.body = nn.Sequential(*layers)
        initialise(self.body, "lecun")
        cutoffs = [cut for cut in (_FREQUENT, 5 * _FREQUENT) if cut < words] or [words - 1]
        narrowing = 2.0 if widths[-1] >= 16 else 1.0
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(widths[-1], words, cutoffs, narrowing, True)

    @property
    def vectors(self) -> Tensor:
        return self.table.weight[1:]

    def look_up(self, words: Tensor) -> Tensor:
        return self.table(words + 1)

    def forward(self, contexts: Tensor, targets: Tensor, signs: Tensor) -> tuple[Tensor, Tensor]:
        """As for ``Embeddings``, where the one target is the word itself."""
        hidden = self.body(self.table(contexts + 1).flatten(1))
        return -self.softmax(hidden.float(), targets[:, 0]).output, torch.ones_like(targets[:, 0])


class MeanLoss(nn.Module):
    """The objective of a word model: its loss for each prediction."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: tuple[Tensor, ...]) -> dict[str, Tensor]:
        losses, counts = self.network(*batch)
        return {"loss": losses.sum() / counts.sum().clamp(min=1)}
