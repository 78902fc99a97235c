"""What an exported model of whole texts reads, by the run's form."""

from rung.core.graphs import GraphInput, Processing
from rung.data.text.ngrams import Ngrams
from rung.data.text.tokens import START
from rung.inputs.text import exports
from rung.tasks.text.classify.bag import BagConfig
from rung.tasks.text.classify.pretrained import HubConfig
from rung.tasks.text.classify.sequence import TokenConfig

_JOINING = "The text is the cells of the `columns`, joined by line breaks, if there are several."


def reading(
    form: BagConfig | TokenConfig | HubConfig, ngrams: Ngrams | None, columns: tuple[str, ...]
) -> tuple[GraphInput, Processing]:
    """The graph's input, and the preprocessing that makes it from a text."""
    outside = Processing((_JOINING,) if len(columns) > 1 else (), facts={"columns": columns})
    if isinstance(form, TokenConfig):
        outside += exports.tokenising_steps(form.vocabulary, "vocabulary")
        outside += exports.framing_step(
            f"`tokens` is {START}, and then the first `longest` numbers."
        )
        tokens = exports.token_input("tokens", len(form.vocabulary), form.longest + 1)
        return tokens, outside + Processing(facts={"longest": form.longest})
    if isinstance(form, HubConfig):
        outside += exports.hub_tokenising_steps(form.published)
        outside += exports.framing_step("`tokens` is the text's first `longest` numbers, framed.")
        tokens = exports.hub_input(form.published, form.longest)
        return tokens, outside + Processing(facts={"longest": form.longest - 2})
    assert ngrams is not None
    outside += exports.ngram_steps(ngrams, "`hashes.npy`")
    outside += exports.framing_step("`ngrams` is those numbers in any order, or a single 0.")
    bags = exports.token_input("ngrams", len(ngrams), None)
    return bags, outside + Processing(files={"hashes.npy": ngrams.hashes})
