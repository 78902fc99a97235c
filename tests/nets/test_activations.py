import pytest
import torch
from torch import nn

from rung.nets.activations import penultimate_layer, saliency_map
from rung.nets.vision import build_encoder
from rung.nets.vision.transfer import FlipAveraged


def test_the_penultimate_layer_is_what_the_last_one_reads():
    network = nn.Sequential(nn.Flatten(), nn.Linear(12, 7), nn.ReLU(), nn.Linear(7, 3))
    inputs = torch.randn(5, 3, 4)
    assert torch.equal(penultimate_layer(network, [inputs]), network[:3](inputs))
    votes = nn.EmbeddingBag(9, 3)
    assert penultimate_layer(votes, [torch.randint(9, (5, 4))]) is None


def test_a_linear_models_map_is_weight_times_pixel():
    network, image = nn.Sequential(nn.Flatten(), nn.Linear(40, 1)), torch.rand(2, 4, 5)
    expected = (network[1].weight.detach().view(2, 4, 5) * image).sum(0)
    saliency = saliency_map(network, image, lambda outputs: outputs)
    torch.testing.assert_close(saliency, expected / expected.abs().max())


def test_a_mirrored_second_pass_does_not_mirror_the_map():
    layers = (nn.Conv2d(1, 1, 2, 2, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.ones_(layers[0].weight)
    image = torch.zeros(1, 16, 16)
    image[0, 2:4, 12:14] = 1
    saliency = saliency_map(FlipAveraged(nn.Sequential(*layers)).eval(), image, torch.sum)
    assert saliency[:6, 10:].sum() == pytest.approx(saliency.sum()) and saliency.sum() > 0


SMALL = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "vit", "intermediate_size": 8, **SMALL},
        {"model_type": "dinov2_with_registers", **SMALL},
        {"model_type": "convnext", "hidden_sizes": [4, 4, 8, 8], "depths": [1, 1, 1, 1]},
        {"model_type": "swin", "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]},
    ],
    ids=lambda config: config["model_type"],
)
def test_the_map_of_any_encoder_finds_the_one_spot_that_differs(config):
    torch.manual_seed(0)
    encoder = build_encoder({"kind": "transformers", "transformers": config}).eval()
    blank, image = torch.full((2, 3, 224, 224), 0.5)
    image[:, 32:64, 160:192] = torch.rand(3, 32, 32)
    with torch.no_grad():
        change = encoder(image[None]) - encoder(blank[None])
    saliency = saliency_map(encoder, image, lambda features: features * change)
    odd = (saliency - saliency.median()).abs()
    assert odd[32:64, 160:192].mean() > 2 * odd[160:192, 32:64].mean()
