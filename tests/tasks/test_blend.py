import numpy as np
import torch
from torch import nn

from rung.data.targets import TargetColumn
from rung.metrics.decision import Decision, Rule
from rung.models.ensemble_export import EnsembleModule
from rung.settings import Recipe
from rung.targets.labels import Targets
from rung.task import Member


@torch.no_grad()
def test_one_network_gives_the_calibrated_mean_even_of_members_that_are_very_sure():
    targets = (
        TargetColumn("price", "number", mean=1e9, scale=2.0, low=1e9 - 9, high=1e9 + 5),
        TargetColumn("sold", "category", ("no", "yes")),
        TargetColumn("tags", "labels", ("a", "b")),
        TargetColumn("band", "category", ("low", "middle", "high")),
    )
    rules = Rule(), Rule(9.0, 0.4), Rule(0.7, -1.0), Rule(), Rule(20.0)
    answers = Targets(targets, Decision(rules))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = tuple(Member("", Recipe(), share, nn.Linear(3, 7)) for share in (0.5, 0.3, 0.2))
        inputs = torch.randn(40, 3) * torch.logspace(-1, 2.3, 40)[:, None]
    mean = sum(one.weight * answers.decode(one.network(inputs)) for one in model)
    outputs, predictions = EnsembleModule(model, answers, None)(inputs)
    np.testing.assert_allclose(answers.decode(outputs), mean, rtol=0, atol=1e-5)
    without_absent_labels = np.delete(answers.calibrated(mean), [3, 5], axis=1)
    np.testing.assert_allclose(predictions, without_absent_labels, rtol=0, atol=1e-5)
