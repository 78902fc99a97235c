import pytest
import torch
from torch import nn
from torch.nn import functional

from benchmarks.diagnosis.zoo import Applied
from rung.core.errors import RungError
from rung.diagnosis.training import gradcheck


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context, pull):
        return pull * context.factor, None


def batch(*shape):
    return torch.randn(16, *shape), torch.randint(3, (16,))


@pytest.mark.parametrize("method", ["projection", "element"])
@pytest.mark.parametrize(
    ("slip", "grade"), [(0, "correct"), (2e-6, "close"), (2e-4, "suspect"), (0.1, "wrong")]
)
def test_the_error_is_that_of_the_closed_form(method, slip, grade):
    bent = Applied(lambda x: Scaled.apply(x, 1 + slip))
    model = nn.Sequential(nn.Linear(4, 5, bias=False), bent, nn.Tanh(), nn.Linear(5, 3))
    check = gradcheck(model, nn.CrossEntropyLoss(), batch(4), method=method)
    assert check.grade == grade
    assert check.error == pytest.approx(slip / (2 + slip), rel=0.1, abs=1e-8)
    assert [each.grade for each in check.parameters[1:]] == ["correct", "correct"]
    assert check.wrong == (("0.weight",) if grade == "wrong" else ())
    assert not slip or "0.weight" in str(check).splitlines()[0]


@pytest.mark.parametrize("method", ["projection", "element"])
def test_kinks_ties_dropout_and_batch_norm_are_no_errors(method):
    model = nn.Sequential(
        *(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)),
        Applied(lambda x: functional.dropout(x.float().clamp(-1, 1), 0.5)),
        *(nn.Dropout(0.5), nn.Flatten(), nn.Linear(18, 3)),
    )
    nn.init.zeros_(model[0].bias)
    x, y = batch(1, 8, 8)
    x[:, :, :4] = 0
    weights = torch.tensor([1.0, 2.0, 3.0])
    check = gradcheck(
        model,
        lambda output, target: functional.cross_entropy(output, target, weight=weights),
        (x, y),
        penalty=lambda net: 0.01 * sum(p.abs().sum() for p in net.parameters()),
        method=method,
        directions=12,
    )
    assert check.grade == "correct", str(check)
    assert model[0].weight.dtype == torch.get_default_dtype() == torch.float32
    assert model[4].num_batches_tracked == 0


@pytest.mark.parametrize("inside", [False, True])
def test_a_penalty_is_checked_too(inside):
    model = nn.Linear(4, 3)

    def penalty(net):
        return Scaled.apply(net.bias, 2).square().sum()

    def loss(output, target):
        return functional.cross_entropy(output, target) + (penalty(model) if inside else 0)

    check = gradcheck(model, loss, batch(4), penalty=None if inside else penalty)
    assert check.wrong == ("bias",)
    assert model.bias.grad is None


def test_an_embeddings_padding_row_is_no_error():
    model = nn.Sequential(nn.Embedding(4, 3, padding_idx=0), nn.Flatten(), nn.Linear(6, 3))
    data = torch.randint(4, (16, 2)), torch.randint(3, (16,))
    assert gradcheck(model, nn.CrossEntropyLoss(), data).grade == "correct"


def test_a_loss_that_is_not_finite_is_refused():
    x, y = batch(4)
    with pytest.raises(RungError, match="nan on this batch"):
        gradcheck(nn.Linear(4, 3), nn.CrossEntropyLoss(), (x * torch.nan, y))
