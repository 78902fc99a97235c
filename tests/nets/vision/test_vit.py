import torch
from torch.nn import functional as F

from rung.nets.vision.vit import TokenLinear


def test_the_product_by_convolution_is_the_linear_layers(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    layer, tokens = TokenLinear(12, 20), torch.randn(3, 7, 12)
    with torch.no_grad():
        torch.testing.assert_close(layer(tokens), F.linear(tokens, layer.weight, layer.bias))
