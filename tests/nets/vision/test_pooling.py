import pytest
import torch
from torch.nn import functional as F

from rung.nets.vision.pooling import adaptive_pool


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (7, 7), (9, 13), (16, 8)])
@pytest.mark.parametrize("cells", [(1, 1), (4, 1), (4, 4), (8, 8)])
def test_it_equals_torchs_adaptive_pooling(size, cells):
    x = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    for reduce, oracle in (torch.mean, F.adaptive_avg_pool2d), (torch.amax, F.adaptive_max_pool2d):
        torch.testing.assert_close(adaptive_pool(x, *cells, reduce), oracle(x, cells))
