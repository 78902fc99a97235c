from dataclasses import astuple

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from rung.nets.dense import DenseNet, Layout
from rung.nets.summary import summarise, summarise_dense
from rung.settings import Recipe


def small_convnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.Sequential(nn.Conv2d(8, 4, 3, stride=2, groups=2, bias=False), nn.Dropout()),
        nn.Flatten(),
        nn.Linear(36, 5),
    )


class Odd(nn.Module):
    """Runs one layer twice and another never, multiplies by itself, counts its calls and draws."""

    def __init__(self):
        super().__init__()
        self.twice, self.never = nn.Linear(4, 4), nn.Linear(2, 3)
        self.weight = nn.Parameter(torch.ones(4, 6))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, scale):
        self.calls += 1
        x = self.twice(self.twice(x) @ torch.randn(4, 4))
        return {"out": scale * x @ self.weight}


def test_each_layer_has_its_shape_parameters_and_multiply_adds():
    network, images = small_convnet(), torch.rand(7, 3, 10, 10)
    layers = summarise(network, (images,))
    assert list(map(astuple, layers)) == [
        ("0", "Conv2d", (8, 8, 8), 8 * 27 + 8, 64 * 8 * 27),
        ("1", "BatchNorm2d", (8, 8, 8), 16, 0),
        ("2.0", "Conv2d", (4, 3, 3), 4 * 36, 9 * 4 * 36),
        ("2.1", "Dropout", (4, 3, 3), 0, 0),
        ("3", "Flatten", (36,), 0, 0),
        ("4", "Linear", (5,), 185, 180),
    ]
    with FlopCounterMode(display=False) as counter:
        network(images)
    assert 2 * 7 * sum(layer.operations for layer in layers) == counter.get_total_flops()


def test_shared_unused_and_loose_parameters_count_once():
    layers = summarise(Odd(), (torch.rand(3, 4), torch.tensor(2.0)))
    assert list(map(astuple, layers)) == [
        ("twice", "Linear", (4,), 20, 16),
        ("twice", "Linear", (4,), 0, 16),
        ("", "Odd", (6,), 24, 16 + 24),
        ("never", "Linear", (), 9, 0),
    ]


@pytest.mark.parametrize(
    ("network", "operations"),
    [
        (nn.LSTM(8, 6, batch_first=True), 5 * 4 * 6 * (8 + 6)),
        (nn.GRU(8, 6, batch_first=True, bidirectional=True), 2 * 5 * 3 * 6 * (8 + 6)),
        (
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            5 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 5 * 5 * 8,
        ),
    ],
)
def test_fused_kernels_are_counted(network, operations):
    with torch.no_grad():
        layers = summarise(network, (torch.rand(2, 5, 8),))
    assert sum(layer.operations for layer in layers) == operations
    assert sum(layer.parameters for layer in layers) == sum(p.numel() for p in network.parameters())


def test_frozen_attention_is_counted():
    network = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    inputs = (torch.rand(2, 5, 8),)
    assert summarise(network, inputs) == summarise(network.requires_grad_(False), inputs)


def test_the_network_and_the_random_state_are_left_alone():
    network, inputs = Odd(), (torch.rand(3, 4), torch.tensor(2.0))
    network.never.eval()
    state = torch.get_rng_state()
    summarise(network, inputs)
    with pytest.raises(RuntimeError):
        summarise(network, (torch.zeros(3, 9), inputs[1]))
    assert (network.training, network.twice.training, network.never.training) == (True, True, False)
    assert network.calls == 0
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"hidden": ()},
        {"bins": 5, "input_scale": True},
        {"norm": "batch", "activation": "swish"},
    ],
)
def test_a_dense_net_is_summarised_from_its_shapes_as_the_counter_would(changes):
    network = DenseNet(Layout(3, (4, 7), (0, 2)), 5, Recipe(**changes))
    inputs = torch.zeros(2, 3), torch.zeros(2, 2, dtype=torch.int32)
    assert summarise_dense(network) == summarise(network, inputs)
