from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from rung.core.errors import RungError
from rung.core.records import Head
from rung.settings import Recipe
from rung.training.batches import Batch
from rung.training.objective import SupervisedLoss, fgsm
from rung.training.rng import seeded
from tests.training.toy import CLASSES, FLAG, NUMBER, Toy, assert_same_weights, awkward, recipe


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def labelled(inputs, targets):
    targets = torch.as_tensor(targets, dtype=torch.float32).reshape(len(inputs[0]), -1)
    return Batch(inputs, targets, torch.ones_like(targets))


class Spy(nn.Module):
    """Returns its first input, and keeps them all."""

    def forward(self, *inputs):
        self.seen = inputs
        return inputs[0]


DISTANCES = {
    "auto": np.square,
    "mse": np.square,
    "mae": np.abs,
    "smooth_l1": lambda gap: gap**2 if abs(gap) < 0.5 else abs(gap) - 0.25,
}


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("loss", DISTANCES)
def test_several_heads_match_the_formulas(loss, smoothing):
    heads = [FLAG, CLASSES, NUMBER, FLAG, CLASSES, NUMBER]
    outputs, weights = torch.randn(9, 10), torch.rand(9, 6) * (torch.rand(9, 6) > 0.3)
    targets = torch.randint(2, (9, 6)).float()
    expected = 0.0
    for row in range(9):
        pieces = np.split(outputs[row].double().numpy(), [1, 4, 5, 6, 9])
        for head, z, y, weight in zip(heads, pieces, targets[row], weights[row], strict=True):
            if head.kind == "regression":
                value = DISTANCES[loss](z[0] - y.item())
            else:
                z = np.append(0, z) if head.kind == "binary" else z
                truth = np.eye(len(z))[int(y)] * (1 - smoothing) + smoothing / len(z)
                value = -truth @ (z - np.log(np.exp(z).sum()))
            expected += weight.item() * value / (9 * 6)
    settings = Recipe(loss=loss, smooth_l1_beta=0.5, label_smoothing=smoothing)
    found = SupervisedLoss(Spy(), heads, settings)(Batch((outputs,), targets, weights))
    assert found["loss"].item() == pytest.approx(expected, rel=1e-5)


def test_eval_mode_gives_the_plain_loss():
    noisy = {"input_noise": 1, "weight_noise": 1, "adversarial": 1}
    toy = Toy(recipe(label_smoothing=0.3, mixup=1, **noisy))
    losses = toy.objective.eval()(toy.load(toy.job.watch))
    assert sum(losses.values()).item() == pytest.approx(toy.dev_loss())


def test_mixup_blends_inputs_and_labels_alike():
    labels = torch.arange(200)
    head, spy = Head("row", "multiclass", tuple(range(200))), Spy()
    batch = labelled((torch.eye(200), labels[:, None].expand(200, 500)), labels)
    loss = SupervisedLoss(spy, [head], Recipe(mixup=1))(batch)["loss"]
    blend, codes = spy.seen
    assert loss.item() == pytest.approx(nn.functional.cross_entropy(blend, blend).item())
    assert blend.diagonal().std() == pytest.approx(12**-0.5, abs=0.04)  # Beta(1, 1) is uniform
    shares = nn.functional.one_hot(codes, 200).float().mean(1)
    torch.testing.assert_close(shares, blend, atol=0.1, rtol=0)


def test_mixup_blends_numbers_and_ignores_missing_ones():
    values, objective = (
        torch.randn(64, 1),
        SupervisedLoss(Spy(), [NUMBER], Recipe(mixup=1, loss="mae")),
    )
    assert objective(labelled((values,), values))["loss"] < 1e-6
    known = (torch.rand(64, 1) > 0.5).float()
    assert objective(Batch((torch.full((64, 1), 5.0),), 5 * known, known))["loss"] < 1e-6


def test_input_noise_has_the_given_deviation():
    objective = SupervisedLoss(Spy(), [NUMBER], Recipe(input_noise=0.3))
    zeros = torch.zeros(5000, 1)
    assert objective(labelled((zeros,), zeros))["loss"] == pytest.approx(0.3**2, rel=0.1)
    assert not zeros.any()


def test_weight_noise_touches_weights_for_one_pass_only():
    layer = nn.Linear(2000, 1)
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    objective = SupervisedLoss(layer, [NUMBER], Recipe(weight_noise=0.3))
    loss = objective(labelled((torch.eye(2000),), [0] * 2000))["loss"]
    loss.backward()
    assert loss.item() == pytest.approx(0.3**2, rel=0.1)
    assert layer.weight.grad.any() and not layer.weight.any()
    assert objective(labelled((torch.zeros(2, 2000),), [0, 0]))["loss"] == 0


def test_fgsm_on_a_linear_model_has_its_closed_form():
    layer, inputs, labels = nn.Linear(5, 1), torch.randn(8, 5), torch.arange(8)[:, None] % 2
    expected = inputs - 0.1 * (2 * labels - 1) * layer.weight.detach().sign()
    with torch.inference_mode():
        moved = fgsm(layer, [FLAG], labelled((inputs.clone(),), labels), 0.1)
    torch.testing.assert_close(moved.inputs[0], expected)
    losses = SupervisedLoss(layer, [FLAG], Recipe(adversarial=0.1))(labelled((inputs,), labels))
    for name, seen in {"loss": inputs, "adversarial": expected}.items():
        oracle = nn.functional.binary_cross_entropy_with_logits(layer(seen), labels.float())
        torch.testing.assert_close(losses[name], oracle / 2)


def test_fgsm_keeps_pixels_in_range_and_the_network_as_it_was():
    network, images = awkward(), torch.rand(6, 2, 4, 4)
    images[0] += 5
    before = deepcopy(network)
    (moved,) = fgsm(network, [CLASSES], labelled((images,), [0] * 6), 0.3).inputs
    assert (moved[1:].min(), moved[1:].max()) == (0, 1)
    assert (moved - images).abs().max() == pytest.approx(0.3, abs=1e-5)
    assert_same_weights(network, before)
    assert network[1].training and all(p.grad is None for p in network.parameters())


def test_adversarial_training_lowers_the_loss_under_attack():
    def predict_adversarial(epsilon):
        toy = Toy(recipe(adversarial=epsilon, epochs=15), rows=256)
        toy.run()
        return toy.objective.eval()(fgsm(toy.network, [CLASSES], toy.load(toy.job.watch), 0.2))

    assert predict_adversarial(0.2)["loss"] < 0.8 * predict_adversarial(0)["loss"]


@pytest.mark.parametrize(
    ("network", "settings", "message"),
    [
        (nn.Linear(4, 2), {}, r"shape \[6, 3\], but it returned \[6, 2\]"),
        (nn.GRU(4, 3), {}, "returned a tuple"),
        (nn.Linear(5, 3), {}, r"cannot take a batch of torch.float32 \[6, 4\]"),
        (nn.Linear(4, 3), {"loss": "mse"}, "'mse' does not suit the multiclass target 'class'"),
    ],
)
def test_a_network_or_loss_that_does_not_fit_is_refused(network, settings, message):
    with pytest.raises(RungError, match=message):
        SupervisedLoss(network, [CLASSES], Recipe(**settings))(
            labelled((torch.ones(6, 4),), [0] * 6)
        )


@pytest.mark.parametrize("setting", ["adversarial", "input_noise"])
def test_integer_inputs_cannot_be_nudged(setting):
    objective = SupervisedLoss(nn.Embedding(2, 3), [CLASSES], Recipe(**{setting: 0.1}))
    with pytest.raises(RungError, match=f"--set {setting}=0"):
        objective(labelled((torch.tensor([0, 1]),), [0, 1]))
