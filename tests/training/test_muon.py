from copy import deepcopy

import torch
from torch import nn

from rung.training.muon import Muon, hidden_matrices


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
