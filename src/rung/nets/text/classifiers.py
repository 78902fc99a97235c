"""Text classifiers and regressors, from a text's tokens or n-grams."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.core.errors import RungError
from rung.nets.dense import per_layer
from rung.nets.parts import activation, initialise
from rung.nets.text.cells import Recurrent
from rung.nets.text.embedding import PAD, embedding_of
from rung.nets.text.encoders import TextCNN, encoder_of, input_dropout, masked_max, masked_mean
from rung.settings import Recipe


class Bag(nn.Module):
    """A bag-of-n-grams classifier.

    The sum of the embeddings of a text's n-grams, divided by the root of their number.

    With neither hidden layers nor a width, an n-gram's embedding is its vote for each output.
    ``scale`` multiplies the embeddings. Set to naive Bayes's log-count ratios, it makes a penalty
    on the weights spare the telling n-grams (Wang and Manning, 2012).
    """

    scale: Tensor

    def __init__(self, ngrams: int, outputs: int, recipe: Recipe) -> None:
        super().__init__()
        self.votes = not recipe.hidden and recipe.embedding is None
        width = outputs if self.votes else recipe.embedding or 32
        self.table = nn.Embedding(ngrams, width)
        nn.init.normal_(self.table.weight, 0.0, 0.0 if self.votes else 0.01)
        self.register_buffer("scale", torch.ones(ngrams, outputs if self.votes else 1))
        self.bias = nn.Parameter(torch.zeros(width))
        self.unknown = recipe.token_dropout
        layers: list[nn.Module] = []
        for after, share in zip(recipe.hidden, per_layer(recipe, "dropout"), strict=True):
            layers += [nn.Linear(width, after), activation(recipe), nn.Dropout(share)]
            width = after
        self.head = nn.Sequential(*layers, *([] if self.votes else [nn.Linear(width, outputs)]))
        initialise(self.head, recipe.init)

    def forward(self, ids: Tensor) -> Tensor:
        present = ids != PAD
        counts = present.sum(1, keepdim=True).clamp(min=1)
        if self.training and self.unknown:
            present &= torch.rand(ids.shape, device=ids.device) >= self.unknown
            counts = counts * (1 - self.unknown) ** 2
        sums = (self.sum_present if ids.is_cpu else self.sum_padded)(ids, present)
        return self.head(sums / counts.sqrt() + self.bias)

    def sum_present(self, ids: Tensor, present: Tensor) -> Tensor:
        """Sum the scaled embeddings of each text's ``present`` n-grams."""
        owners, ngrams = present.nonzero(as_tuple=True)[0], ids[present]
        vectors = self.table.weight.index_select(0, ngrams) * self.scale.index_select(0, ngrams)
        return vectors.new_zeros(len(ids), vectors.shape[1]).index_add(0, owners, vectors)

    def sum_padded(self, ids: Tensor, present: Tensor) -> Tensor:
        """The same in shapes that a CUDA graph can capture. It scales the whole table."""
        table = self.table.weight * self.scale
        return functional.embedding_bag(ids * present, table, mode="sum", padding_idx=PAD)


class Classifier(nn.Module):
    """A text classifier on sequences of tokens.

    TextCNN, or an encoder whose outputs are pooled: by their maximum if it is recurrent (Conneau et
    al., 2017), and otherwise by their mean.
    """

    def __init__(self, tokens: int, outputs: int, recipe: Recipe, longest: int) -> None:
        super().__init__()
        self.embedding = embedding_of(recipe, tokens)
        self.dropout = input_dropout(recipe)
        inputs = self.embedding.embedding_dim
        if recipe.model != "textcnn":
            encoder: nn.Module = encoder_of(str(recipe.model), inputs, recipe, longest)
        elif len(recipe.hidden) == 1:
            encoder = TextCNN(inputs, recipe.hidden[0], recipe.kernels, recipe)
        else:
            raise RungError("textcnn has one layer of filters, such as --set hidden=[100].")
        self.encoder = encoder
        self.head = nn.Linear(vars(encoder)["width"], outputs)
        nn.init.normal_(self.head.weight, 0.0, 0.01)
        nn.init.zeros_(self.head.bias)

    def forward(self, ids: Tensor) -> Tensor:
        mask = ids != PAD
        features = self.encoder(self.dropout(self.embedding(ids)), mask)
        if isinstance(self.encoder, TextCNN):
            return self.head(self.dropout(features))
        pool = masked_max if isinstance(self.encoder, Recurrent) else masked_mean
        return self.head(pool(features, mask))
