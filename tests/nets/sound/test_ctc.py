from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest
import torch

from rung.nets.sound import ctc


def text_of(path):
    return tuple(token for token, _ in groupby(path) if token != ctc.BLANK)


@pytest.mark.parametrize("seed", range(40))
def test_a_wide_beam_finds_what_summing_over_every_path_does(seed):
    rng = np.random.default_rng(seed)
    frames, tokens = rng.integers(1, 7), rng.integers(2, 5)
    chances, totals = rng.dirichlet(np.ones(tokens), frames), Counter()
    for path in product(range(tokens), repeat=frames):
        totals[text_of(path)] += chances[range(frames), path].prod()
    assert ctc.prefix_beam(np.log(chances), 2000, -np.inf) == totals.most_common(1)[0][0]
    assert ctc.greedy(np.log(chances)) == text_of(chances.argmax(axis=1))


def test_the_likeliest_text_need_not_be_that_of_the_likeliest_path():
    logs = np.log([[0.6, 0.4], [0.6, 0.4]])
    assert (ctc.greedy(logs), ctc.prefix_beam(logs, 2)) == ((), (1,))


def test_a_long_clip_does_not_underflow():
    logs = np.log(np.tile([[0.15, 0.7, 0.15], [0.15, 0.15, 0.7]], (3000, 1)))
    assert len(ctc.prefix_beam(logs, 4)) > 3000


@pytest.mark.parametrize("tokens", [(1,), (1, 2), (1, 1), (2, 1, 1, 1, 2)])
def test_frames_needed_are_the_fewest_with_a_finite_loss(tokens):
    def loss(frames):
        sizes = torch.tensor(frames), torch.tensor(len(tokens))
        logs = torch.zeros(max(frames, 1), 3).log_softmax(1)
        return torch.nn.functional.ctc_loss(logs, torch.tensor(tokens), *sizes)

    assert loss(ctc.frames_needed(tokens)).isfinite()
    assert loss(ctc.frames_needed(tokens) - 1).isinf()
