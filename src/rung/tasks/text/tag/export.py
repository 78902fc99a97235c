"""A tagger's scores as a graph, with the CRF's Viterbi decoding outside."""

from functools import partial

import torch

from rung.core.graphs import (
    BATCH,
    Axis,
    ExportSpec,
    Graph,
    GraphInput,
    Processing,
    random_tokens,
    with_runners,
)
from rung.inputs.text import exports
from rung.nets.text.tagger import SHAPES, Tagger
from rung.tasks.text.tag.answers import Tags
from rung.tasks.text.tag.inputs import EDGE, MAX_PIECES_IN_A_WORD, Spelling, Subwords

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
    f"Encode each word on its own, with a space in front, and keep up to {MAX_PIECES_IN_A_WORD} "
    "tokens. `tokens` is all of those in a row, framed, and `firsts` is the place in it of each "
    "word's first token."
)
_LARGEST = "A word's tag is the entry of `tags` with the largest of its `scores`."
_VITERBI = (
    "Find the sequence of `tags` with the largest sum, by Viterbi's algorithm. The sum has each "
    "word's entry of `scores`, `opening[j]` for a first tag j, and `transitions[i][j]` wherever j "
    "follows i. The tags are in IOB2."
)


def export_spec(network: Tagger, reader: Spelling | Subwords, answers: Tags) -> ExportSpec:
    """The ONNX export of a tagger, with the transitions of any CRF."""
    inputs, reading = (
        _spelling_inputs(reader) if isinstance(reader, Spelling) else _subword_inputs(reader)
    )
    choosing = Processing(after=(_LARGEST,))
    if network.chain is not None:
        opening, transitions = (part.tolist() for part in network.chain.transitions())
        facts = {"opening": opening, "transitions": transitions}
        choosing = Processing(after=(_VITERBI,), facts=facts)
    return ExportSpec(
        (Graph("model", network, inputs, ("scores",)),),
        lambda run: with_runners(network, forward=lambda *given: run(*given)[0]),
        Processing((_WORDS,), facts={"tags": answers.tags}) + reading + choosing,
    )


def _spelling_inputs(reader: Spelling) -> tuple[tuple[GraphInput, ...], Processing]:
    words = exports.token_input("words", len(reader.words), reader.longest)
    inputs = (
        words,
        GraphInput("shapes", words.shape, partial(torch.randint, SHAPES)),
        GraphInput(
            "characters", (*words.shape, Axis("letters", 5)), random_tokens(len(reader.characters))
        ),
    )
    numbering = exports.framing_step(
        "`words` has each word's place in `words.json`, or else 1. Look it up in Unicode's NFC"
        + (", in lower case." if reader.words.lowercase else ".")
    )
    lists = exports.vocabulary_files(reader.words, "words") + exports.vocabulary_files(
        reader.characters, "characters"
    )
    return inputs, numbering + Processing(_SPELLING) + lists


def _subword_inputs(reader: Subwords) -> tuple[tuple[GraphInput, ...], Processing]:
    least = min(3, reader.longest)
    inputs = (
        exports.hub_input(reader.published, reader.longest, least),
        GraphInput("firsts", (BATCH, Axis("words", 5)), partial(torch.randint, least)),
    )
    return inputs, exports.hub_tokenising_steps(reader.published) + exports.framing_step(_FIRSTS)
