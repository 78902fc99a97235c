"""A seq2seq model as two graphs, an encoder and a decoder step, with beam search outside."""

from functools import partial
from itertools import count

import torch
from torch import Tensor, nn

from rung.core.graphs import (
    BATCH,
    Axis,
    ExportSpec,
    Graph,
    GraphInput,
    Processing,
    Runner,
    random_mask,
    with_runners,
)
from rung.data.text.tokens import END, START, Vocabulary
from rung.inputs.text import exports
from rung.nets.text.seq2seq import Tensors, Translator
from rung.settings.text import Decoding

_FRAMING = f"Keep the first `longest` numbers, and put {END} after them: that is a row of `source`."
_SEARCH = (
    f"Run `encoder.onnx` once. Then run `decoder.onnx` for each token: first on the token {START} "
    "and the encoder's outputs, and later on the token just chosen, the same `memory`, and each "
    "`next_state` as the `state` of that number.",
    f"Choose from `log_probabilities`, but never a token below {END}. Stop at the token {END}, or "
    "after ⌈`growth` × the source's length⌉ + 5 tokens, and `longest` at most.",
    "Always taking the likeliest token is rung's `beam_width=1`. rung's own beam search keeps the "
    "`beam_width` likeliest outputs, with a row of `memory` and `state` for each. Of those that "
    "have ended, it takes the best by log probability ÷ length^`length_penalty`, with the ending "
    "token counted in both.",
)


def export_spec(
    network: Translator,
    vocabularies: tuple[Vocabulary, Vocabulary],
    longest: int,
    growth: float,
    decoding: Decoding,
) -> ExportSpec:
    """The ONNX export of a seq2seq model, with the steps of beam search."""
    read, written = vocabularies
    source = exports.token_input("source", len(read), longest + 1)
    memory, state = _state(network, source.shape[1], Axis("written", 5, 0, longest))
    cut = len(memory)

    def begin(network: Translator, source: Tensor) -> Tensors:
        fixed, changing = network.begin(source)
        return [*fixed, *changing]

    def step(network: Translator, tokens: Tensor, *known: Tensor) -> Tensors:
        following, changing = network.step(tokens, list(known[:cut]), list(known[cut:]))
        return [following, *changing]

    def wired(encoder: Runner, decoder: Runner) -> nn.Module:
        def begun(source: Tensor) -> tuple[Tensors, Tensors]:
            known = list(encoder(source))
            return known[:cut], known[cut:]

        def stepped(tokens: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
            following, *changed = decoder(tokens, *fixed, *changing)
            return following, changed

        return with_runners(network, begin=begun, step=stepped)

    token = GraphInput("token", (BATCH,), partial(torch.randint, len(written)))
    after = ("log_probabilities", *(f"next_{part.name}" for part in state))
    graphs = (
        Graph("encoder", network, (source,), tuple(part.name for part in memory + state), begin),
        Graph("decoder", network, (token, *memory, *state), after, step),
    )
    facts = {"longest": longest, "growth": growth, "beam_width": decoding.beam_width}
    search = Processing(after=_SEARCH, facts=facts | {"length_penalty": decoding.length_penalty})
    outside = exports.tokenising_steps(read, "source") + exports.framing_step(_FRAMING) + search
    return ExportSpec(graphs, wired, outside + exports.decoding_steps(written, "target"))


@torch.no_grad()
def _state(network: Translator, length: int | Axis, written: Axis) -> list[list[GraphInput]]:
    """Two sources show which axes follow a source's length. One that starts empty grows."""

    def described(name: str, tensor: Tensor, other: Tensor) -> GraphInput:
        sizes = zip(tensor.shape[1:], other.shape[1:], strict=True)
        shape = (BATCH, *(length if a != b else a or written for a, b in sizes))
        return GraphInput(name, shape, torch.randn if tensor.is_floating_point() else random_mask)

    shorter, longer = (network.eval().begin(torch.full((1, size), END)) for size in (1, 2))
    return [
        [described(f"{kind}_{n}", *pair) for n, *pair in zip(count(), tensors, others)]
        for kind, tensors, others in zip(("memory", "state"), shorter, longer, strict=True)
    ]
