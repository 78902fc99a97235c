"""Word vectors as a graph that looks them up."""

from functools import partial

import torch
from torch import Tensor, nn

from rung.core.graphs import BATCH, ExportSpec, Graph, GraphInput, Processing, with_runners
from rung.data.text.tokens import UNSPACED
from rung.settings import Settings

_LETTERS = rf"[\p{{L}}\p{{N}}\p{{M}}_--{UNSPACED.pattern}]+"
_PATTERNS = {
    "marks": rf"{_LETTERS}(?:['’]{_LETTERS})*|{UNSPACED.pattern}",
    "spaces": r"[^\s\x00-\x1f\ufeff]+",
}
_NUMBERING = (
    "Its words are the matches of `pattern`, a pattern for Python's package regex with its flag "
    "V1. `words` has each one's place in `words.json`. Leave out those that are not there."
)
_MEAN = "`vectors` has a row for each word. A text's vector is their mean, or zeros with none."


def _look_up(network: nn.Module, words: Tensor) -> Tensor:
    return network.look_up(words)  # type: ignore[operator]


def export_spec(network: nn.Module, words: tuple[str, ...], settings: Settings) -> ExportSpec:
    """The ONNX export of word vectors, with their vocabulary."""
    numbers = GraphInput("words", (BATCH,), partial(torch.randint, len(words)))
    ending = "." if settings.lowercase is False else ", in lower case."
    steps = (f"Normalise the text to Unicode's NFC{ending}", _NUMBERING)
    facts = {"pattern": _PATTERNS[settings.word_breaks]}
    return ExportSpec(
        (Graph("model", network, (numbers,), ("vectors",), _look_up),),
        lambda run: with_runners(network, look_up=lambda words: run(words)[0]),
        Processing(steps, (_MEAN,), facts, {"words.json": words}),
    )
