"""Language models: from the tokens so far to scores for the next one."""

from torch import Tensor, nn

from rung.nets.text.cells import Recurrent
from rung.nets.text.embedding import Readout, embedding_of
from rung.nets.text.encoders import input_dropout
from rung.nets.text.transformer import Transformer
from rung.settings import Recipe


class LanguageModel(nn.Module):
    """A causal language model, recurrent or a Transformer.

    It is trained on, and reads, at most ``context`` tokens at once.
    """

    def __init__(self, tokens: int, recipe: Recipe, context: int) -> None:
        super().__init__()
        self.context = context
        self.embedding, self.dropout = embedding_of(recipe, tokens), input_dropout(recipe)
        inputs = self.embedding.embedding_dim
        self.body = (
            Transformer(inputs, recipe, context)
            if recipe.model == "transformer"
            else Recurrent(str(recipe.model), inputs, recipe, both_ways=False)
        )
        self.readout = Readout(self.body.width, self.embedding)

    def forward(self, ids: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Logits ``[n, tokens, vocabulary]``, or a row for each token that ``wanted`` marks."""
        hidden, _ = self.body.forward_from(self.dropout(self.embedding(ids)), [])
        return self.readout(hidden if wanted is None else hidden[wanted], self.embedding.weight)

    def next_logits(self, ids: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The next token's logits ``[n, vocabulary]`` after ``ids``, and the new state.

        The first state is empty.
        """
        if not state and isinstance(self.body, Transformer):
            state = self.body.empty_caches(len(ids))
        hidden, state = self.body.forward_from(self.embedding(ids), state)
        return self.readout(hidden[:, -1], self.embedding.weight), state
