"""A seq2seq model as two graphs for export: an encoder, and one step of the decoder."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from rung.core.graphs import BATCH, Axis, Graph, GraphInput, Runner, random_mask, with_runners
from rung.nets.text.embedding import START
from rung.nets.text.seq2seq import Tensors


def seq2seq_graphs(
    network: Any, source: GraphInput, tokens: int, longest: int
) -> tuple[tuple[Graph, Graph], Callable[[Runner, Runner], nn.Module]]:
    """The graphs of a network's ``begin`` and ``step``, and the way to wire their sessions in.

    It writes at most ``longest`` tokens, of so many kinds of ``tokens``.
    """
    memory, state = _state_inputs(network, source, longest)
    cut = len(memory)

    def begin(network: Any, source: Tensor) -> Tensors:
        fixed, changing = network.begin(source)
        return [*fixed, *changing]

    def step(network: Any, tokens: Tensor, *known: Tensor) -> Tensors:
        following, changing = network.step(tokens, list(known[:cut]), list(known[cut:]))
        return [following, *changing]

    def wired(encoder: Runner, decoder: Runner) -> nn.Module:
        def run_begin(source: Tensor) -> tuple[Tensors, Tensors]:
            known = list(encoder(source))
            return known[:cut], known[cut:]

        def run_step(tokens: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
            following, *changed = decoder(tokens, *fixed, *changing)
            return following, changed

        return with_runners(network, begin=run_begin, step=run_step)

    token = GraphInput("token", (BATCH,), partial(torch.randint, tokens))
    after = ("log_probabilities", *(f"next_{part.name}" for part in state))
    graphs = (
        Graph("encoder", network, (source,), tuple(part.name for part in memory + state), begin),
        Graph("decoder", network, (token, *memory, *state), after, step),
    )
    return graphs, wired


@torch.no_grad()
def _state_inputs(network: Any, source: GraphInput, longest: int) -> list[list[GraphInput]]:
    """The decoder's inputs. Two sources show which axes follow theirs, and a step which grow."""
    length = next((axis for axis in source.shape[1:] if isinstance(axis, Axis)), Axis("length"))

    def begin(size: int) -> tuple[Tensors, Tensors]:
        shape = (size if isinstance(axis, Axis) else axis for axis in source.shape[1:])
        with torch.random.fork_rng(devices=[]):
            return network.eval().begin(source.draw((1, *shape)))

    def axis_of(size: int, longer: int, later: int) -> int | Axis:
        if later == size:
            return size if longer == size else length
        read = 0 if longer == size else (length.most or 0) - length.least
        return Axis("written", size + 5, size, size + read + longest)

    def describe(name: str, *versions: Tensor) -> GraphInput:
        shape = (BATCH, *map(axis_of, *(tensor.shape[1:] for tensor in versions)))
        is_mask = not versions[0].is_floating_point()
        return GraphInput(name, shape, random_mask if is_mask else torch.randn)

    shortest, longer = begin(length.least), begin(length.traced)
    later = shortest[0], network.step(torch.tensor([START]), *shortest)[1]
    return [
        [describe(f"{kind}_{place}", *versions) for place, *versions in zip(count(), *lists)]
        for kind, *lists in zip(("memory", "state"), shortest, longer, later, strict=True)
    ]
