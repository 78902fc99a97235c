"""A tagger's scores as a graph, with Viterbi's algorithm outside."""

from functools import partial

import torch

from rung.graphs import BATCH, Axis, Graph, Input, Outside, Portable, rewired, tokens
from rung.nets.text.tagger import SHAPES, Tagger
from rung.tasks.text import exports
from rung.tasks.text.tag.answers import Tags
from rung.tasks.text.tag.inputs import EDGE, MOST_PIECES_IN_A_WORD, Spelling, Subwords

_WORDS = (
    "Cut the text into words as the training data was cut. A sentence that is too long for the "
    "graph is read in even pieces."
)
_SPELLING = (
    "`shapes` is a sum for each word: 1 if it starts with a capital, 2 if all its letters are "
    "capitals, 4 if a later one is, 8 if it has a digit, and 16 if it has anything but letters and "
    "digits.",
    f"`characters` spells each word in NFC, a long one by its first {EDGE} and last {EDGE} "
    "characters alone. It holds 2, then each one's place in `characters.json` or else 1, then 3.",
)
_FIRSTS = (
    f"Encode each word on its own, with a space in front, and keep up to {MOST_PIECES_IN_A_WORD} "
    "tokens. `tokens` is all of those in a row, framed, and `firsts` is the place in it of each "
    "word's first token."
)
_LARGEST = "A word's tag is the entry of `tags` with the largest of its `scores`."
_VITERBI = (
    "Find the sequence of `tags` with the largest sum, by Viterbi's algorithm. The sum has each "
    "word's entry of `scores`, `opening[j]` for a first tag j, and `transitions[i][j]` wherever j "
    "follows i. The tags are in IOB2."
)


def portable(network: Tagger, reader: Spelling | Subwords, answers: Tags) -> Portable:
    inputs, reading = _spelled(reader) if isinstance(reader, Spelling) else _in_pieces(reader)
    choosing = Outside(after=(_LARGEST,))
    if network.chain is not None:
        opening, transitions = (part.tolist() for part in network.chain.transitions())
        facts = {"opening": opening, "transitions": transitions}
        choosing = Outside(after=(_VITERBI,), facts=facts)
    return Portable(
        (Graph("model", network, inputs, ("scores",)),),
        lambda run: rewired(network, forward=lambda *given: run(*given)[0]),
        Outside((_WORDS,), facts={"tags": answers.tags}) + reading + choosing,
    )


def _spelled(reader: Spelling) -> tuple[tuple[Input, ...], Outside]:
    words = exports.token_input("words", len(reader.words), reader.longest)
    inputs = (
        words,
        Input("shapes", words.shape, partial(torch.randint, SHAPES)),
        Input("characters", (*words.shape, Axis("letters", 5)), tokens(len(reader.characters))),
    )
    numbering = exports.framed(
        "`words` has each word's place in `words.json`, or else 1. Look it up in Unicode's NFC"
        + (", in lower case." if reader.words.lowercase else ".")
    )
    lists = exports.listed(reader.words, "words") + exports.listed(reader.characters, "characters")
    return inputs, numbering + Outside(_SPELLING) + lists


def _in_pieces(reader: Subwords) -> tuple[tuple[Input, ...], Outside]:
    least = min(3, reader.longest)
    inputs = (
        exports.hub_input(reader.published, reader.longest, least),
        Input("firsts", (BATCH, Axis("words", 5)), partial(torch.randint, least)),
    )
    return inputs, exports.of_published(reader.published) + exports.framed(_FIRSTS)
