import numpy as np
import pytest
import torch
from torch import nn

from rung.core.graphs import BATCH, Axis, Graph, GraphInput
from rung.exporting import tracing
from rung.exporting.sessions import Session
from rung.exporting.twins import with_onnx_layers
from rung.nets.dense import DenseNet, Layout
from rung.nets.text.cells import CELLS, Cell
from rung.nets.text.classifiers import Bag
from rung.nets.text.transformer import Transformer
from rung.nets.vision.network import PyramidPool
from rung.settings import Recipe
from tests.nets.text.tiny import assert_close, recipe, sequences, shaken


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(
    "layout", [Layout(4, (3, 0, 5), (0, 2)), Layout(0, (4,)), Layout(3, (), (1,))], ids=str
)
@pytest.mark.parametrize("extras", [True, False])
def test_a_flat_table_layer_is_the_same_function(layout, extras):
    own = Recipe(hidden=(6,), bins=4 * extras, input_scale=extras, soft_clip=extras)
    network, numbers = DenseNet(layout, 2, own), 3 * torch.randn(50, layout.numbers)
    network.fit_bins(numbers.numpy(), np.zeros((50, 1)), np.ones((50, 1)))
    codes, layer = torch.randint(-1, 6, (50, len(layout.levels))), shaken(network).first
    twin = with_onnx_layers(network)
    assert network.first is layer and type(twin.first) is not type(layer)
    assert_close(twin(numbers, codes.int()), network(numbers, codes.int()))


@pytest.mark.parametrize("hidden", [(), (5,)])
def test_a_padded_bag_is_the_same_function(hidden):
    bag, (_, ids) = shaken(Bag(11, 3, Recipe(hidden=hidden))), sequences(6, 0, 2)
    bag.scale.normal_()
    assert_close(with_onnx_layers(bag)(ids), bag(ids))


@pytest.mark.parametrize("size", [(1, 2), (4, 4), (7, 5)])
def test_a_sliced_pyramid_is_adaptive_pooling(size):
    maps = torch.randn(2, 3, *size)
    assert_close(with_onnx_layers(PyramidPool())(maps), PyramidPool()(maps))


def test_every_cell_and_rotary_positions_run_on_onnx_at_any_length():
    cells = [Cell(kind, 4, 6, truncate=3) for kind in CELLS]
    network = shaken(nn.ModuleList([Transformer(4, recipe("rotary", hidden=(8,)), 200), *cells]))

    def call(network, x):
        outputs = [network[0].forward_from(x, [])[0]]
        for cell in list(network)[1:]:
            outputs.append(cell(x, cell(x)[1])[0])
        return torch.cat(outputs, 2)

    graph = Graph("model", network, (GraphInput("x", (BATCH, Axis("length"), 4)),), ("y",), call)
    session, x = Session(graph, tracing.trace_to_onnx(graph)[0]), torch.randn(2, 60, 4)
    assert_close(session(x)[0], call(network, x))
