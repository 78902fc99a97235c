import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from rung.core.errors import RungError
from rung.nets.summary import summarise
from rung.nets.vision import ARCHITECTURES, image_network
from rung.nets.vision.network import PyramidPool
from rung.settings import Recipe

# Channels, classes and parameters of each net as published.
PUBLISHED = {
    "lenet5": (1, 10, 61_706),
    "alexnet": (3, 1000, 60_965_224),
    "vgg16": (3, 1000, 138_357_544),
    "nin": (3, 10, 966_986),
    "inception": (3, 1000, 6_998_552),
    "resnet18": (3, 1000, 11_689_512),
    "resnet34": (3, 1000, 21_797_672),
    "resnet50": (3, 1000, 25_557_032),
    "mobilenet-v1": (3, 1000, 4_231_976),
    "mobilenet-v2": (3, 1000, 3_504_872),
    "efficientnet": (3, 1000, 5_288_548),
}


def recipe(name, **changes):
    return Recipe(**ARCHITECTURES[name].defaults | changes, model=name)


def network(name, size=28, colours=1, outputs=10, **changes):
    torch.manual_seed(0)
    return image_network(recipe(name, **changes), colours, size, outputs)


def shapes_only(name, size=28, colours=1, outputs=10, **changes):
    with torch.device("meta"):
        return network(name, size, colours, outputs, **changes)


def count(module):
    return sum(p.numel() for p in module.parameters())


def kinds(module):
    return [type(m).__name__ for m in module.modules() if not list(m.children())]


def operations(net, size):
    image = torch.zeros(1, 3, size, size, device="meta")
    return sum(layer.operations for layer in summarise(net, (image,)))


@pytest.mark.parametrize("name", PUBLISHED)
def test_parameters_are_as_published(name):
    channels, classes, parameters = PUBLISHED[name]
    assert count(shapes_only(name, ARCHITECTURES[name].size, channels, classes)) == parameters


@pytest.mark.parametrize(
    ("name", "millions"),
    [("vgg16", 15_470), ("resnet50", 4_089), ("mobilenet-v1", 569), ("mobilenet-v2", 300)],
)
def test_operations_are_as_published(name, millions):
    net = shapes_only(name, 224, 3, 1000)
    assert operations(net, 224) / 1e6 == pytest.approx(millions, rel=0.005)


def test_compound_scaling_doubles_the_work_at_each_step():
    work = []
    for phi in (1, 4):
        side = ARCHITECTURES["efficientnet"].scaled(224, recipe("efficientnet", compound=phi))
        work.append(operations(shapes_only("efficientnet", side, 3, compound=phi), side))
    assert side == 392
    assert (work[1] / work[0]) ** (1 / 3) == pytest.approx(2, rel=0.1)
    assert ARCHITECTURES["resnet18"].scaled(224, recipe("resnet18", compound=2)) == 224


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_gradients_reach_every_parameter_from_small_grey_images(name):
    net = network(name, hidden=[16] * len(ARCHITECTURES[name].defaults["hidden"]))
    outputs = net(torch.rand(4, 1, 28, 28))
    assert outputs.shape == (4, 10)
    nn.functional.cross_entropy(outputs, torch.arange(4)).backward()
    for parameter, weight in net.named_parameters():
        assert weight.grad.isfinite().all(), parameter
        assert weight.ndim == 1 or weight.grad.abs().sum() > 0, parameter


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_stages_publish_their_channels_and_strides(name):
    for size in (ARCHITECTURES[name].smallest, 64):
        backbone = network(name, size, hidden=[]).backbone
        images = torch.rand(1, 1, size, size)
        with torch.no_grad():
            maps = backbone.forward_stages(images)  # in training mode, with a batch of one
        assert [m.shape[1] for m in maps] == [stage.channels for stage in backbone.stages]
        for stage, found in zip(backbone.stages, maps, strict=True):
            lost_at_edges = 3 if name in ("lenet5", "alexnet") else 0
            assert 0 <= -(-size // stage.stride) - found.shape[-1] <= lost_at_edges
    assert torch.equal(backbone.eval().forward_stages(images)[-1], backbone(images))


def test_a_resnet_keeps_its_strides_until_the_last_map_would_be_one_cell():
    def strides(size):
        return [stage.stride for stage in shapes_only("resnet18", size).backbone.stages]

    assert strides(224) == strides(33) == [2, 4, 8, 16, 32]
    assert strides(32) == [2, 2, 4, 8, 16]


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name != "mlp"])
def test_the_recipe_reaches_every_architecture(name):
    changes = {"activation": "elu", "norm": "group", "dropout": 0.3}
    net = shapes_only(name, **changes)
    found = kinds(net.backbone)
    assert "ELU" in found
    assert found.count("GroupNorm") == found.count("Conv2d")
    assert not {"ReLU", "ReLU6", "SiLU", "Tanh", "BatchNorm2d"} & set(kinds(net))
    assert {m.p for m in net.modules() if isinstance(m, nn.Dropout)} == {0.3}
    assert "BatchNorm2d" not in kinds(shapes_only(name, norm="none"))


def test_init_sets_the_spread_of_the_kernels():
    for init, deviation in (("he", (2 / (48 * 9)) ** 0.5), ("small", 0.01)):
        kernel = network("cnn", init=init).backbone.stage3[0].conv.weight
        assert kernel.std().item() == pytest.approx(deviation, rel=0.03)


def test_a_deep_resnet_without_normalisation_starts_with_a_modest_output():
    with torch.no_grad():
        assert network("resnet34", norm="none")(torch.rand(2, 1, 28, 28)).abs().max() < 20


@pytest.mark.parametrize(
    ("changes", "order"),
    [
        ({}, "Conv2d MaxPool2d BatchNorm2d ReLU"),
        ({"norm_position": "after"}, "Conv2d MaxPool2d ReLU BatchNorm2d"),
        ({"pooling": "mean"}, "Conv2d BatchNorm2d ReLU AvgPool2d"),
        ({"norm": "none", "channels": [8, 8]}, "Conv2d ReLU Conv2d MaxPool2d ReLU"),
    ],
)
def test_the_order_of_layers_in_cnn(changes, order):
    assert kinds(network("cnn", **changes).backbone.stage1) == order.split()


@pytest.mark.parametrize(
    ("changes", "sides", "strides"),
    [
        ({}, [14, 7, 4], [2, 4, 8]),
        ({"channels": [4, 4, 8, 8]}, [14, 7], [2, 4]),
        ({"channels": [4, 8], "kernel": 5, "padding": "valid"}, [12, 4], [2, 4]),
        ({"channels": [4, 8], "kernel": 4}, [14, 7], [2, 4]),
        ({"channels": [4, 8], "stride": 2, "pooling": "overlapping"}, [7, 2], [4, 16]),
        ({"channels": [1, 2, 3, 4, 5, 6]}, [14, 7, 4, 2, 2, 2], [2, 4, 8, 16, 16, 16]),
    ],
)
def test_the_shape_of_cnn(changes, sides, strides):
    net = network("cnn", **changes)
    images = torch.rand(2, 1, 28, 28)
    assert [m.shape[-1] for m in net.backbone.forward_stages(images)] == sides
    assert [stage.stride for stage in net.backbone.stages] == strides
    assert net(images).shape == (2, 10)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [("max", [[5, 7], [13, 15]]), ("mean", [[2.5, 4.5], [10.5, 12.5]])],
)
def test_pooling_between_stages(pooling, expected):
    pool = network("lenet5", pooling=pooling).backbone.stage1[1]
    assert pool(torch.arange(16.0).view(1, 1, 4, 4))[0, 0].tolist() == expected


def test_overlapping_windows_share_a_pixel():
    spot = torch.zeros(1, 1, 4, 4)
    spot[..., 1, 1] = 1
    assert network("lenet5", pooling="overlapping").backbone.stage1[1](spot).sum() == 4


@pytest.mark.parametrize(
    ("kind", "cells"), [("mean", 1), ("max", 1), ("pyramid", 21), ("flatten", 100), ("auto", 64)]
)
def test_head_pooling(kind, cells):
    large = network("cnn", 80, colours=3, hidden=[], head_pooling=kind)
    assert count(large.head) == 10 * (64 * cells + 1)
    assert large(torch.rand(2, 3, 80, 80)).shape == (2, 10)


def test_the_pyramid_takes_maxima_at_three_scales_from_any_size():
    x = torch.randn(2, 3, 8, 8)
    by_hand = [x.view(2, 3, g, 8 // g, g, 8 // g).amax((3, 5)).flatten(1) for g in (1, 2, 4)]
    assert torch.equal(PyramidPool()(x), torch.cat(by_hand, dim=1))
    assert PyramidPool()(torch.randn(2, 3, 13, 5)).shape == (2, 63)


def test_the_pixel_statistics_travel_with_the_weights(tmp_path):
    net, images = network("cnn").eval(), torch.rand(3, 1, 28, 28)
    before = net(images)
    net.mean += 1
    net.std *= 2
    save_file(net.state_dict(), tmp_path / "net.safetensors")
    again = image_network(recipe("cnn"), 1, 28, 10).eval()
    again.load_state_dict(load_file(tmp_path / "net.safetensors"))
    moved = (images - 0.45) * 2 + 1.45
    torch.testing.assert_close(again(moved), before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_feature_maps_are_channels_last(channels):
    net, seen = network("cnn", colours=channels), []
    net.backbone.stage1[0].conv.register_forward_hook(lambda *call: seen.append(call[2]))
    net(torch.rand(2, channels, 28, 28))
    assert seen[0].stride(1) == 1


@pytest.mark.parametrize(
    ("settings", "size", "message"),
    [
        ({"model": "resnet19"}, 32, "Did you mean 'resnet18'"),
        ({"model": "dinov2-small"}, 32, "pretrained=true"),
        ({"model": "lenet5"}, 11, "at least 12 pixels"),
        ({"channels": []}, 32, "at least one convolution"),
        ({"kernel": 7, "padding": "valid"}, 28, "shrink to 3.*padding=same"),
        ({"stride": 4, "norm": "instance"}, 8, "one cell"),
    ],
)
def test_a_network_that_cannot_be_built_is_refused(settings, size, message):
    with pytest.raises(RungError, match=message):
        image_network(Recipe(**settings), 3, size, 2)
