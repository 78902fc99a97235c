import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

from rung.core.errors import RungError
from rung.nets.dense import DenseNet, Layout
from rung.nets.parts import initialise, normalisation
from rung.settings import Recipe


def test_the_first_layer_is_the_expanded_encoding_times_its_weights():
    random = np.random.default_rng(0)
    x, codes = random.normal(size=(200, 2)).astype("f4"), random.integers(-1, 3, (200, 1))
    shape = (Layout(2, (3,), (1,)), 2, Recipe(hidden=(), bins=4))
    net, fresh = DenseNet(*shape), DenseNet(*shape)
    net.fit_bins(x, np.zeros((200, 1)), np.ones((200, 1)))
    fresh.load_state_dict(net.state_dict())
    edges = np.quantile(x[:, 1], np.linspace(0, 1, 5), method="inverted_cdf")
    pieces = np.clip((x[:, 1:] - edges[:-1]) / np.diff(edges), 0, 1)
    expanded = np.hstack([x, pieces - pieces.mean(0), codes == np.arange(3)])
    outputs = fresh(torch.tensor(x), torch.tensor(codes)).detach()
    np.testing.assert_allclose(outputs, expanded @ net.first.weight.detach().numpy(), atol=1e-5)


def test_tree_bins_fall_where_scikit_learn_splits():
    random = np.random.default_rng(0)
    x = random.integers(0, 60, (2000, 1)).astype("f4")
    y = np.digitize(x + random.normal(0, 4, x.shape), [13, 41])
    net = DenseNet(Layout(1, (), (0,)), 3, Recipe(bins=6, binning="tree"))
    net.fit_bins(x, y, np.ones(y.shape))
    tree = DecisionTreeClassifier(max_leaf_nodes=6, min_samples_leaf=8).fit(x, y).tree_
    assert net.first.edges[0, 1:-1].tolist() == sorted(tree.threshold[tree.feature == 0] + 0.5)


@pytest.mark.parametrize("setting", ["dropout", "l1", "l2"])
def test_a_list_of_the_wrong_length_is_refused(setting):
    with pytest.raises(RungError, match=f"--set {setting}="):
        DenseNet(Layout(2), 1, Recipe(**{setting: (0.1,) * 4}))


@pytest.mark.parametrize(
    ("init", "variance"),
    sorted(
        {"he": 2 / 360, "he_uniform": 2 / 360, "xavier": 2 / 900, "xavier_uniform": 2 / 900}.items()
        | {"lecun": 1 / 360, "small": 1e-4, "zeros": 0}.items()
    ),
)
def test_initial_variance(init, variance):
    layer = torch.nn.Conv2d(40, 60, 3)
    initialise(layer, init, torch.Generator().manual_seed(0))
    assert layer.weight.var().item() == pytest.approx(variance, rel=0.04)
    assert not layer.bias.any()


@pytest.mark.parametrize("norm", ["batch", "layer", "instance", "group"])
@pytest.mark.parametrize("shape", [(30, 14), (30, 14, 3, 3)])
def test_normalisation_standardises(norm, shape):
    x = 5 + 3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    y = normalisation(Recipe(norm=norm), 14, spatial=len(shape) == 4)(x)
    assert (y.mean().item(), y.std().item()) == pytest.approx((0, 1), abs=0.01)
