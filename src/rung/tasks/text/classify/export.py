"""What an exported model of whole texts reads, by the run's form."""

from rung.data.text.ngrams import Ngrams
from rung.data.text.tokens import START
from rung.graphs import GraphInput, Processing
from rung.tasks.text import exports
from rung.tasks.text.classify.bag import BagForm
from rung.tasks.text.classify.pretrained import HubForm
from rung.tasks.text.classify.sequence import TokenForm

_JOINING = "The text is the cells of the `columns`, joined by line breaks, if there are several."


def reading(
    form: BagForm | TokenForm | HubForm, ngrams: Ngrams | None, columns: tuple[str, ...]
) -> tuple[GraphInput, Processing]:
    """The graph's input, and the preprocessing that makes it from a text."""
    outside = Processing((_JOINING,) if len(columns) > 1 else (), facts={"columns": columns})
    if isinstance(form, TokenForm):
        outside += exports.reading(form.vocabulary, "vocabulary")
        outside += exports.framed(f"`tokens` is {START}, and then the first `longest` numbers.")
        tokens = exports.token_input("tokens", len(form.vocabulary), form.longest + 1)
        return tokens, outside + Processing(facts={"longest": form.longest})
    if isinstance(form, HubForm):
        outside += exports.of_published(form.published)
        outside += exports.framed("`tokens` is the text's first `longest` numbers, framed.")
        tokens = exports.hub_input(form.published, form.longest)
        return tokens, outside + Processing(facts={"longest": form.longest - 2})
    assert ngrams is not None
    outside += exports.of_ngrams(ngrams, "`hashes.npy`")
    outside += exports.framed("`ngrams` is those numbers in any order, or a single 0.")
    bags = exports.token_input("ngrams", len(ngrams), None)
    return bags, outside + Processing(files={"hashes.npy": ngrams.hashes})
