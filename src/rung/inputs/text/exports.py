"""How a program without rung turns text into the numbers that a graph reads, and back."""

from rung.core.graphs import BATCH, Axis, GraphInput, Processing, random_tokens
from rung.data.text.ngrams import CAPITALS, MULTIPLIER, SHIFT, SHORTEST_CHARACTERS, SHOUTED, Ngrams
from rung.data.text.tokens import SPECIALS, WORD, Vocabulary
from rung.nets.text.hub import PretrainedConfig

_MATCHES = "the matches of `{}`, a pattern for Python's package regex with its flag V1"
_PADDING = "Pad the rows of a batch with 0 at their ends."


def token_input(name: str, count: int, longest: int | None, least: int = 1) -> GraphInput:
    """A graph input of token ids below ``count``, from ``least`` to ``longest`` in a row."""
    return GraphInput(name, (BATCH, Axis("length", 7, least, longest)), random_tokens(count))


def hub_input(published: PretrainedConfig, longest: int, least: int = 1) -> GraphInput:
    """The graph input of a pretrained encoder's token ids."""
    return token_input("tokens", published.config.get("vocab_size", 1) + 1, longest, least)


def framing_step(step: str) -> Processing:
    """The preprocessing ``step`` that adds special tokens, followed by padding."""
    return Processing((f"{step} {_PADDING}",))


def _normal(lowercase: bool) -> str:
    return "Normalise the text to Unicode's NFC" + (", in lower case" if lowercase else "")


def vocabulary_files(vocabulary: Vocabulary, name: str) -> Processing:
    """The files of a vocabulary.

    ``<name>.json`` has each token at the place of its number.
    """
    files: dict[str, object] = {f"{name}.json": [*SPECIALS, *vocabulary.tokens]}
    if vocabulary.unit == "subwords":
        files[f"{name}-tokenizer.json"] = vocabulary.tokenizer
    return Processing(files=files)


def tokenising_steps(vocabulary: Vocabulary, name: str) -> Processing:
    """The preprocessing that tokenises a text with ``vocabulary``."""
    unit, first = vocabulary.unit, f"{_normal(vocabulary.lowercase)}."
    if unit == "subwords" and vocabulary.spacing == "dropped":
        first += " Cut it at white space, and join the pieces with a space in front of each."
    elif unit != "characters" and vocabulary.spacing == "added":
        first += " Unless it is empty, put a space in front."
    numbering = f"A token's number is its place in `{name}.json`, or 1 if it is not there."
    second = {
        "characters": f"Each code point is a token. {numbering}",
        "words": f"The tokens are {_MATCHES.format('pattern')}. {numbering}",
        "subwords": f"Encode it with `{name}-tokenizer.json`, a file for Hugging Face's "
        f"tokenizers, and add {len(SPECIALS)} to each number.",
    }[unit]
    facts = {"pattern": vocabulary.pattern.pattern} if unit == "words" else {}
    return Processing((first, second), facts=facts) + vocabulary_files(vocabulary, name)


def decoding_steps(vocabulary: Vocabulary, name: str) -> Processing:
    """The post-processing that decodes token ids to text."""
    gap = "spaces" if (vocabulary.unit, vocabulary.spacing) == ("words", "dropped") else "nothing"
    step = f"Look the others up in `{name}.json`, and join them with {gap} between."
    if vocabulary.unit == "subwords":
        step = f"Take {len(SPECIALS)} off the others, and decode them with `{name}-tokenizer.json`."
    step = f"To get text, leave out the numbers below {len(SPECIALS)}. {step}"
    return Processing(after=(step,)) + vocabulary_files(vocabulary, name)


def hub_tokenising_steps(published: PretrainedConfig) -> Processing:
    """The preprocessing that tokenises a text for a pretrained encoder."""
    step = (
        "To encode, use `tokenizer.json` with Hugging Face's tokenizers: with no padding, "
        "truncation or added special tokens, and with `encode_special_tokens` on. Add 1 to each "
        "number. To frame a sequence, put `first` before it and `last` after it, unless null."
    )
    facts = dict(zip(("first", "last"), published.frame, strict=True))
    return Processing((step,), facts=facts, files={"tokenizer.json": published.tokenizer})


def ngram_steps(ngrams: Ngrams, hashes: str) -> Processing:
    """The preprocessing that hashes a text's n-grams.

    ``hashes`` says where the known ones are listed.
    """
    steps = [
        f"{_normal(ngrams.lowercase)}. Its words are {_MATCHES.format('pattern')}.",
        f"Every run of 1 to {ngrams.words} words is an n-gram. A word's unit is the 8-byte BLAKE2b "
        "of its UTF-8, read as a little-endian integer.",
    ]
    if most := ngrams.characters:
        steps.append(
            "Join the words with spaces, and put one at each end. In that, every run of "
            f"{min(SHORTEST_CHARACTERS, most)} to {most} characters is an n-gram too. A "
            "character's unit is its code point."
        )
    if ngrams.capitals:
        steps.append(
            f"Each match of `{CAPITALS.pattern}` in the text before it is put in lower case is an "
            f"n-gram of one word too. If there is any, so is the one word `{SHOUTED}`."
        )
    steps.append(
        f"An n-gram's hash starts as h = 1. For each unit, h = (h + unit) × {int(MULTIPLIER):#x} "
        f"modulo 2^64, and then h = h xor (h >> {SHIFT}). Look for h, as a signed integer, in "
        f"{hashes}: its number is its place plus 1. Leave out unknown n-grams and repeats."
    )
    facts = {"pattern": WORD.pattern, "word_ngrams": ngrams.words, "character_ngrams": most}
    return Processing(tuple(steps), facts=facts)
