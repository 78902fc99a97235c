"""A language model's scores as a graph, with sampling outside."""

from torch import nn

from rung.core.graphs import ExportSpec, Graph, Processing, with_runners
from rung.data.text.tokens import END, Vocabulary
from rung.inputs.text import exports
from rung.tasks.text.language.stream import SCORED_SHARE, opening

_FRAMING = "Put `opening` in front: that is a row of `tokens`."
_SCORING = (
    "The softmax of `scores` at a place gives the chances of the token that follows. A text's log "
    "probability is the sum over its tokens{ending}. A longer text than `context` is read in "
    f"windows, of which the last {SCORED_SHARE:.0%} is scored."
)
_SPELLING = "rung also charges each unknown word for its letters and its end, as equally likely."
_DRAWING = (
    "To write, draw a token from the last place's chances, append it and run the graph again, on "
    "the last `context` tokens at most. Never draw one below {lowest}{stop}."
)


def export_spec(
    network: nn.Module, vocabulary: Vocabulary, context: int, running: bool
) -> ExportSpec:
    """The ONNX export of a language model, with the steps of scoring and sampling."""
    steps = (
        _SCORING.format(ending="" if running else f" and a last {END}"),
        *([_SPELLING] if vocabulary.unit == "words" else []),
        _DRAWING.format(lowest=END + running, stop="" if running else f", and stop at {END}"),
    )
    decoding = Processing(
        after=steps, facts={"opening": opening(vocabulary, running), "context": context}
    )
    reading = exports.tokenising_steps(vocabulary, "vocabulary") + exports.framing_step(_FRAMING)
    tokens = exports.token_input("tokens", len(vocabulary), context)
    return ExportSpec(
        (Graph("model", network, (tokens,), ("scores",)),),
        lambda run: with_runners(network, forward=lambda ids, wanted: run(ids)[0][wanted]),
        reading + decoding + exports.decoding_steps(vocabulary, "vocabulary"),
    )
