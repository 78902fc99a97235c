from itertools import pairwise, product

import pytest
import torch

from rung.data.text.schemes import as_iob2, may_follow
from rung.nets.text.crf import CRF
from tests.nets.text.tiny import assert_close, shaken

TAGS = ["O", "B-A", "I-A", "B-B", "I-B"]
ALLOWED = torch.tensor([[may_follow(a, b) for b in TAGS] for a in (*TAGS, None)])


def is_valid(path):
    tags = [TAGS[tag] for tag in path]
    return as_iob2(tags) == tags


@pytest.mark.parametrize("length", [1, 2, 4])
def test_probabilities_gradients_and_the_best_path_equal_brute_force(length):
    chain, scores = shaken(CRF(ALLOWED)), torch.randn(4, 5, requires_grad=True)
    paths = list(filter(is_valid, product(range(5), repeat=length)))
    steps = chain.steps.view(6, 5)
    totals = [
        sum(scores[t, b] + steps[a, b] for t, (a, b) in enumerate(pairwise((-1, *path))))
        for path in paths
    ]
    expected = torch.stack(totals).log_softmax(0)
    tags = torch.tensor([path + (2,) * (4 - length) for path in paths])
    mask, batch = (torch.arange(4) < length).expand_as(tags), scores.expand(len(paths), 4, 5)
    found = chain.log_probability(batch, tags, mask)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x[-1], (scores, chain.steps)) for x in (found, expected)))
    assert tuple(chain.best(batch, mask)[0, :length].tolist()) == paths[expected.argmax()]


def test_only_valid_sequences_come_out_whatever_their_batch_mates():
    chain, scores = shaken(CRF(ALLOWED)), 30 * torch.randn(60, 7, 5)
    scores[:, :, 2::2] += 60
    lengths = torch.randint(1, 8, (60,))
    mask = torch.arange(7) < lengths[:, None]
    for path, own, inside in zip(chain.best(scores, mask), scores, mask, strict=True):
        assert is_valid(path[inside])
        assert path[inside].equal(chain.best(own[inside][None], inside[inside][None])[0])
