"""Machines small enough for every state to be listed."""

from itertools import product

import numpy as np
import pytest
import torch
from sklearn.neural_network import BernoulliRBM

from rung.nets.generative import pseudo
from rung.nets.generative.dbn import Dbn
from rung.nets.generative.rbm import Rbm
from rung.nets.generative.units import BernoulliUnits, SoftmaxUnits, cross_entropy
from rung.settings import Recipe
from rung.tasks.generative.objective import ContrastiveDivergence, VisibleBatch

KINDS = pytest.mark.parametrize(
    "units", [BernoulliUnits(5), SoftmaxUnits([2, 3, 4])], ids=["bits", "choices"]
)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def states(units):
    if isinstance(units, BernoulliUnits):
        return torch.tensor([*product([0.0, 1.0], repeat=units.width)])
    return torch.stack([torch.cat(one) for one in product(*map(torch.eye, (2, 3, 4)))])


def scrambled(network, size=1.0):
    network.start(states(network.units)[:7])
    for parameter in network.parameters():
        parameter.detach().normal_(0, size)
    return network


def joint(machine):
    """Minus the energy of every pair of states, `[visible, hidden]`."""
    v, h = states(machine.units), states(BernoulliUnits(machine.hidden.out_features))
    pairs = (v - machine.centre) @ machine.hidden.weight.T @ h.T
    return pairs + (v @ machine.bias)[:, None] + h @ machine.hidden.bias


def log_p(machine):
    return joint(machine).logsumexp(1).log_softmax(0)


def gradients(loss, machine):
    return torch.cat([one.flatten() for one in torch.autograd.grad(loss, [*machine.parameters()])])


@KINDS
@pytest.mark.parametrize(
    "chains", [{"persistent": False, "gibbs_steps": 25}, {"chains": 20_000}], ids=["cd", "pcd"]
)
def test_contrastive_divergence_gives_the_likelihood_gradient(units, chains):
    machine, seen = scrambled(Rbm(units, 3, "small")), [0, 3, 3, 17]
    exact = gradients(-log_p(machine)[seen].mean(), machine)
    objective, batch = (
        ContrastiveDivergence(machine, Recipe(**chains)),
        VisibleBatch(states(units)[seen * 5000]),
    )
    for _ in range(25 * objective.recipe.persistent):
        objective(batch)
    assert exact.abs().max() > 0.3
    torch.testing.assert_close(
        gradients(objective(batch)["loss"], machine), exact, atol=0.015, rtol=0
    )


def test_one_plain_step_has_the_gradient_of_its_own_transition():
    machine, v = scrambled(Rbm(BernoulliUnits(5), 3, "small"), 1.5), states(BernoulliUnits(5))
    table = joint(machine)
    moved = (table.softmax(1) @ table.softmax(0).T)[9].detach()
    free = -table.logsumexp(1)
    expected = gradients(free[9] - moved @ free, machine)
    loss = ContrastiveDivergence(machine, Recipe(persistent=False))(VisibleBatch(v[[9] * 20_000]))[
        "loss"
    ]
    torch.testing.assert_close(gradients(loss, machine), expected, atol=0.015, rtol=0)
    assert (expected - gradients(-log_p(machine)[9], machine)).abs().max() > 0.05


@KINDS
@pytest.mark.parametrize("hidden", [3, 8])
def test_pseudo_likelihood_is_that_of_the_listed_distribution(units, hidden):
    machine, v = scrambled(Rbm(units, hidden, "small"), 2.0), states(units)
    logs, expected = log_p(machine).detach(), torch.zeros(len(v))
    groups = torch.arange(5) if isinstance(units, BernoulliUnits) else units.groups
    for site in range(units.sites):
        alike = (v[:, None] == v)[..., groups != site].all(-1)
        expected += logs.where(alike, -torch.inf).logsumexp(1) - logs
    with torch.no_grad():
        torch.testing.assert_close(machine.evaluate(v).loss, expected, atol=1e-4, rtol=1e-4)


def test_it_agrees_with_scikit_learn_and_with_the_estimate_in_training():
    machine = Rbm(BernoulliUnits(30), 10, "he")
    machine.start(v := (torch.rand(16, 30) < 0.3).float())
    peer = BernoulliRBM(random_state=0).fit(v.numpy())
    peer.components_, peer.intercept_visible_ = (
        machine.filters().numpy(),
        machine.bias.numpy(force=True),
    )
    peer.intercept_hidden_ = machine.up(torch.zeros(30)).numpy(force=True)
    with torch.no_grad():
        loss, features, _ = machine.evaluate(v)
        bits = torch.arange(30).expand(16, -1)
        some = pseudo.of_some_bits(machine.hidden.weight, v, machine.up(v), bits)
        objective = ContrastiveDivergence(machine, Recipe())
        shown = np.mean([objective(VisibleBatch(v.roll(i, 0)))["loss"] for i in range(800)])
        torch.testing.assert_close(machine.bias + some, machine.conditionals(v, machine.up(v)))
    np.testing.assert_allclose(features, peer.transform(v.numpy()), atol=1e-6)
    assert loss.mean() == pytest.approx(-peer.score_samples(v.repeat(3000, 1).numpy()).mean(), 0.02)
    assert loss.mean() == pytest.approx(30 * shown, 0.02)


@KINDS
def test_annealing_finds_the_partition_function_and_draws_from_the_machine(units):
    machine = scrambled(Rbm(units, 4, "small"))
    with torch.no_grad():
        assert machine.log_partition(500, 100).item() == pytest.approx(
            joint(machine).logsumexp((0, 1)).item(), abs=0.03
        )
        drawn = units.sample(machine.sample_logits(20_000, 40, 1.0))
        shares = (drawn[:, None] == states(units)).all(-1).float().mean(0)
        torch.testing.assert_close(shares, log_p(machine).exp(), atol=0.012, rtol=0)


@KINDS
def test_a_belief_net_bounds_its_likelihood_and_draws_from_it(units):
    net, v, h = scrambled(Dbn(units, (3, 4), "small")), states(units), states(BernoulliUnits(3))
    first, top = net.machines
    with torch.no_grad():
        net.log_partition.copy_(joint(top).logsumexp((0, 1)))
        together = joint(first).log_softmax(0) + log_p(top)
        posterior = joint(first).log_softmax(1)
        bound = (posterior.exp() * (together - posterior)).sum(1)
        many = v.repeat(4000, 1)
        found = net.negative_bound(many, torch.rand(len(many), h.shape[1])).view(4000, -1).mean(0)
        drawn = units.sample(net.sample_logits(20_000, 40, 1.0))
        assert net.evaluate(v).loss.mean().item() == pytest.approx(-bound.mean().item(), abs=0.3)
    torch.testing.assert_close(-found, bound, atol=0.1, rtol=0)
    assert (bound < together.logsumexp(1)).all()
    shares = (drawn[:, None] == v).all(-1).float().mean(0)
    torch.testing.assert_close(shares, together.logsumexp(1).exp(), atol=0.012, rtol=0)


def test_units_agree_with_torchs_distributions():
    logits, units = 30 * torch.randn(6, 9), SoftmaxUnits([2, 3, 4])
    values, parts = states(units)[::4], logits.split([2, 3, 4], 1)
    each = zip(parts, values.split([2, 3, 4], 1), strict=True)
    expected = sum(torch.distributions.OneHotCategorical(logits=a).log_prob(b) for a, b in each)
    torch.testing.assert_close(cross_entropy(units, logits, values), -expected)
    assert torch.equal(units.likeliest(logits), torch.stack([one.argmax(1) for one in parts], 1))
    grey = torch.rand(6, 9)
    coins = [
        torch.distributions.Bernoulli(**{k: v})
        for k, v in (("probs", grey), ("logits", logits / 9))
    ]
    found = cross_entropy(BernoulliUnits(9), logits / 9, grey) - BernoulliUnits(9).floor(grey)
    torch.testing.assert_close(found, torch.distributions.kl_divergence(*coins).sum(1))
