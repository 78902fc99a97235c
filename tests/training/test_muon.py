from copy import deepcopy

import torch
from torch import nn

from rung.training.muon import Muon, hidden_matrices
from tests.training.capturing import Operations


def test_hidden_matrices_follow_pytorchs_muon_and_the_rest_adamw():
    torch.manual_seed(0)
    own = nn.Sequential(nn.Embedding(20, 16), nn.Linear(16, 48), nn.Tanh(), nn.Linear(48, 2))
    twin, start, rule = deepcopy(own), deepcopy(own), {"lr": 0.01, "weight_decay": 0.1}
    assert hidden_matrices(own) == {own[1].weight}
    optimisers = [
        Muon([{"params": list(own.parameters())}], hidden_matrices(own), **rule),
        torch.optim.Muon([twin[1].weight], adjust_lr_fn="match_rms_adamw", **rule),
        torch.optim.AdamW([p for p in twin.parameters() if p is not twin[1].weight], **rule),
    ]
    for _ in range(3):
        for first, second in zip(own.parameters(), twin.parameters(), strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for ours, theirs, was in zip(*(net.parameters() for net in (own, twin, start)), strict=True):
        slack = 0.03 if ours is own[1].weight else 1e-5  # PyTorch's Muon works in bfloat16.
        assert (ours - theirs).norm() < slack * (theirs - was).norm()


def test_batches_of_wide_tall_and_convolutional_weights_step_as_each_alone_does():
    torch.manual_seed(0)
    shapes = (16, 36), (36, 16), (16, 4, 3, 3), (20, 20), (36, 16)
    together = [nn.Parameter(torch.randn(shape)) for shape in shapes]
    alone = deepcopy(together)
    rules = [Muon([{"params": own}], set(own), lr=0.1) for own in (together, *zip(alone))]
    for _ in range(2):
        for first, second in zip(together, alone, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for rule in rules:
            rule.step()
    torch.testing.assert_close(together, alone)


def test_the_operations_of_a_step_do_not_grow_with_the_matrices_of_one_shape():
    def operations(count):
        matrices = [nn.Parameter(torch.randn(16, 32)) for _ in range(count)]
        rule = Muon([{"params": matrices}], set(matrices))
        for _ in range(2):
            for matrix in matrices:
                matrix.grad = torch.ones_like(matrix)
            with Operations() as step:
                rule.step()
        return len(step.calls)

    assert operations(2) == operations(20) < 40


def test_a_step_whose_scaled_gradients_overflow_changes_no_weight():
    layer, scaler = nn.Linear(16, 16), torch.amp.GradScaler("cpu")
    rule = Muon([{"params": list(layer.parameters())}], {layer.weight}, lr=0.1, fused=True)
    for factor, changes in ((torch.inf, False), (1.0, True)):
        before = deepcopy(layer)
        rule.zero_grad()
        scaler.scale(factor * layer(torch.ones(2, 16)).sum()).backward()
        scaler.unscale_(rule)
        scaler.step(rule)
        scaler.update()
        for new, old in zip(layer.parameters(), before.parameters(), strict=True):
            assert new.isfinite().all() and torch.equal(new, old) != changes
