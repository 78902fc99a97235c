import pytest
import torch
from torch.distributions import Bernoulli, Normal, kl_divergence

from rung.nets.generative.units import BernoulliUnits
from rung.nets.generative.vae import Vae
from rung.settings import Recipe
from rung.tasks.generative.objective import Elbo, VisibleBatch

RECIPE = Recipe(hidden=[8], latent=1, anneal=0.5, kl_weight=2)


@pytest.fixture
def made():
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        net, values = Vae(BernoulliUnits(12), RECIPE).eval(), (torch.rand(400, 12) < 0.4).float()
        net.start(values)
        yield net, values


def test_the_bound_is_its_integral_and_lies_below_the_likelihood(made):
    net, values = made
    codes, prior = torch.linspace(-25, 25, 5001)[:, None], Normal(0, 1)
    mean, log_variance = (one[:, 0] for one in net.posterior(values))
    posterior = Normal(mean, (log_variance / 2).exp())
    given = Bernoulli(logits=net.decode(codes)[:, None]).log_prob(values).sum(-1)
    divergence = kl_divergence(posterior, prior)
    bound = (posterior.log_prob(codes).softmax(0) * given).sum(0) - divergence
    likelihood = (prior.log_prob(codes).log_softmax(0) + given).logsumexp(0)
    miss, found = net.terms(values[:5], torch.randn(3000, 5, 1))
    torch.testing.assert_close(found, divergence[:5])
    torch.testing.assert_close(miss + found, -bound[:5], atol=0, rtol=0.02)
    assert net.evaluate(values).loss.mean().item() == pytest.approx(-bound.mean().item(), 0.015)
    assert (bound < likelihood).all()


def test_the_divergence_is_annealed_in_training_alone(made):
    net, values = made
    objective = Elbo(net, RECIPE)
    plain = objective.eval()(VisibleBatch(values, 0.0))["divergence"]
    weights = [
        objective.train()(VisibleBatch(values, done))["divergence"] / plain
        for done in (0, 0.25, 0.9)
    ]
    assert weights == pytest.approx([0, 1, 2])
