"""How texts become tokens, and how tokens are chosen when a model writes."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from rung.core.errors import RungError
from rung.settings.recipe import Amount, Count, Frozen, Positive, about

Unit = Literal["characters", "words", "subwords"]

BAG = "bag"
ON_TOKENS = ("textcnn", "rnn", "one-gate", "gru", "lstm", "transformer")
TEXT_MODELS = (BAG, *ON_TOKENS)


class Tokens(Frozen):
    """Cutting text into tokens"""

    tokens: Unit | None = about(None, "`characters`, `words` or `subwords`.")
    target_tokens: Unit | None = about(None, "The same for a translation's output alone.")
    vocabulary: Annotated[int, Field(ge=4, le=50_000_000)] | None = about(
        None, "The most distinct tokens, or n-grams of `bag`."
    )
    lowercase: bool | None = about(None, "Whether capitals are ignored.")
    max_tokens: Annotated[int, Field(ge=4, le=100_000)] | None = about(
        None, "The most tokens that a network reads at once. A language model's context."
    )
    word_ngrams: Annotated[int, Field(ge=1, le=5)] = about(3, "The longest word n-gram of `bag`.")
    character_ngrams: Annotated[int, Field(ge=0, le=8)] | None = about(
        None, "The longest character n-gram of `bag`; 0 is none."
    )
    embeddings: str | None = about(
        None, "A GloVe or word2vec file, or a run of word vectors, that embeddings start from."
    )


class Counting(Frozen):
    """Reading a corpus for word vectors"""

    min_count: Count = about(5, "A word that occurs less often gets no vector.")
    word_breaks: Literal["marks", "spaces"] = about(
        "marks", "Whether punctuation ends a word, or only `spaces` do."
    )
    threads: Annotated[int, Field(ge=1, le=1024)] | None = about(
        None, "Threads that train. With more than 1, no two runs are exactly alike."
    )
    counts_mb: Positive = about(256, "The most megabytes of GloVe's counts that are in memory.")


class Decoding(Frozen):
    """Translating and transcribing"""

    beam_width: Annotated[int, Field(ge=1, le=1000)] = about(
        4, "Outputs kept at each step of the search; 1 is greedy."
    )
    length_penalty: Amount = about(
        1.0, "α: finished outputs are ranked by log probability ÷ length^α."
    )


class Generators(Frozen):
    """Pretrained models that write"""

    prefix: str | None = about(
        None, "Text that goes before each input. By default, the model's own for the task."
    )
    no_repeat_ngram: Annotated[int, Field(ge=0, le=100)] | None = about(
        None, "No output repeats a run of so many tokens; 0 is off. By default, the model's own."
    )
    adapter_rank: Annotated[int, Field(ge=0, le=1024)] | None = about(
        None,
        "Train low-rank adapters (LoRA) of this rank; 0 trains the weights themselves. By default "
        "it is 16 for a model of over 300 million weights.",
    )


class Sampling(Frozen):
    """The options of ``rung generate``."""

    prompt: str = ""
    count: Annotated[int, Field(ge=1, le=100_000)] | None = None
    length: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    temperature: Amount = 1.0
    top_k: Count | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    def allow(self, names: Iterable[str], what: str) -> None:
        """Refuse any other option that differs from its default."""
        if others := self.model_dump(exclude_defaults=True).keys() - set(names):
            raise RungError(f"The option {min(others)} has no effect on {what}. Leave it out.")
