"""The ONNX export of a generative model, with every random draw outside the graph."""

from typing import Any

import torch
from torch import Tensor, nn

from rung.core.graphs import (
    BATCH,
    ExportSpec,
    Graph,
    GraphInput,
    Processing,
    Runner,
    Shape,
    with_runners,
)
from rung.data.slots import CategorySlots, Slots
from rung.inputs.image.exports import square_preprocessing
from rung.inputs.table.table_export import KEYS, VALUES
from rung.nets.generative.model import Generative, GenerativeOutputs
from rung.nets.generative.vae import Vae
from rung.tasks.generative.pixels import Pixels
from rung.tasks.generative.rows import Rows

_PRODUCTS_AT_ONCE = 1 << 24
"""A machine's graph holds a number for each weight and example."""
_SLOTS = (
    "A row of `values` has `count` slots for each entry of `columns`, of which one is 1 and the "
    "others 0. With `keys`, the slot is the place of the cell's key, or else that after the keys. "
    "With `edges`, it is the first range that holds the number, or the last slot of all if none "
    "does. A missing value then has the slot after the ranges."
)
_NOISE = (
    "Fill `noise` with {} draws, over which the loss is averaged. rung seeds its own from each "
    "example, so its scores differ from yours by that chance."
)
_OF_PIXELS = (
    "`loss` is the anomaly score in nats, once the binary entropy of each of `values` is taken "
    "off. `features` describe the image, and the sigmoid of `logits` is its reconstruction."
)
_OF_ROWS = (
    "`loss` is the anomaly score in nats, and `features` describe the row. A column's "
    "reconstruction is the slot with the largest of `logits`, leaving out its last."
)
_DECODER = "For new examples, run `decoder.onnx` on standard normal `codes`, and read its `logits`."
_CHAINS = "New examples take Gibbs chains, which only `rung generate` runs."


def export_spec(network: Generative, medium: Pixels | Rows) -> ExportSpec:
    """The graph that scores examples and, for a VAE, its decoder."""
    units, is_vae = network.units, isinstance(network, Vae)

    def values(shape: Shape) -> Tensor:
        return units.sample(torch.zeros(shape))

    noise = [
        GraphInput("noise", (draws.shape[0], BATCH, draws.shape[2]), torch.rand)
        for draws in network.noise(torch.zeros(1, units.width))
    ]
    inputs = (GraphInput("values", (BATCH, units.width), values), *noise)
    graphs = [
        Graph("model", network, inputs, GenerativeOutputs._fields, type(network).evaluate_with)
    ]
    if isinstance(network, Vae):
        codes = GraphInput("codes", (BATCH, network.latent))
        graphs.append(Graph("decoder", network, (codes,), ("logits",), Vae.decode))
    size = max(_PRODUCTS_AT_ONCE // sum(weight.numel() for weight in network.parameters()), 1)

    def wired(run: Runner, *_: Runner) -> nn.Module:
        def evaluate(values: Tensor) -> GenerativeOutputs:
            outputs = [run(chunk, *network.noise(chunk)) for chunk in values.split(size)]
            return GenerativeOutputs(*map(torch.cat, zip(*outputs, strict=True)))

        return with_runners(network, evaluate=evaluate)

    drawing = (_NOISE.format("standard normal" if is_vae else "uniform"),) * len(noise)
    sampling = Processing(drawing, (_DECODER if is_vae else _CHAINS,))
    return ExportSpec(tuple(graphs), wired, _reading(medium) + sampling)


def _reading(medium: Pixels | Rows) -> Processing:
    if isinstance(medium, Rows):
        facts = {"columns": [*map(_column, medium.slots)]}
        return Processing((VALUES, KEYS, _SLOTS), (_OF_ROWS,), facts)
    step = "Flatten them into a row of `values`"
    step += ", with 1 for those above 0.5 and 0 for the rest." if medium.binary else "."
    return square_preprocessing(medium) + Processing((step,), (_OF_PIXELS,))


def _column(slots: Slots) -> dict[str, Any]:
    bins = {"keys": slots.keys} if isinstance(slots, CategorySlots) else {"edges": slots.edges}
    return {"column": slots.type.name, "count": slots.count, **bins}
