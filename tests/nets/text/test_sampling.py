import numpy as np
import pytest
import torch

from rung.nets.text import sampling
from rung.nets.text.embedding import END
from rung.nets.text.language import LanguageModel
from rung.nets.text.sampling import sample_tokens, sampling_probabilities
from rung.settings.text import Sampling
from tests.nets.text.tiny import TOKENS, assert_close, recipe, sequences, shaken


def model(kind, context=8):
    return shaken(LanguageModel(TOKENS, recipe(kind), context)).requires_grad_(False)


def draw(network, prompts, length, may_end=False, seed=0, **options):
    generator = torch.Generator().manual_seed(seed)
    return sample_tokens(network, prompts, length, may_end, Sampling(**options), generator)


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({}, [2, 4, 1, 3]),
        ({"temperature": 0.5}, [4, 16, 1, 9]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99}, [2, 4, 1, 3]),
        ({"top_p": 0.75}, [2, 4, 0, 3]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
        ({"temperature": 0.5, "top_p": 0.75}, [0, 16, 0, 9]),
    ],
)
def test_temperature_then_top_k_then_top_p_shape_the_chances(options, odds):
    found = sampling_probabilities(torch.tensor([[2.0, 4, 1, 3]]).log(), Sampling(**options))
    assert found[0].tolist() == pytest.approx(np.divide(odds, sum(odds)), abs=1e-6)


def test_tokens_are_drawn_at_the_models_rates():
    network, (_, prompt) = model("gru"), sequences(2)
    counts = np.bincount(np.ravel(draw(network, prompt.expand(5000, -1), 1)), minlength=TOKENS)
    assert not counts[: END + 1].any()
    expected = network(prompt)[0, -1, END + 1 :].softmax(0).numpy()
    assert counts[END + 1 :] / 5000 == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("kind", ["lstm", "rotary"])
def test_rows_that_end_early_leave_the_others_their_own_state(kind, monkeypatch):
    network, (_, prompts), steps = model(kind), sequences(*[2] * 40), []

    def recorded(scores, options):
        steps.append(scores)
        return sampling_probabilities(scores, options)

    monkeypatch.setattr(sampling, "sampling_probabilities", recorded)
    written = draw(network, prompts, 6, may_end=True, temperature=100)
    assert len(set(map(len, written))) > 2
    for step, scores in enumerate(steps):
        rows = zip(prompts.tolist(), written, strict=True)
        ids = torch.tensor([prompt + own[:step] for prompt, own in rows if len(own) >= step])
        assert_close(scores[:, END:], network(ids)[:, -1, END:])


@pytest.mark.parametrize("kind", ["gru", "learned"])
def test_writing_goes_on_past_the_context_and_is_set_by_the_seed(kind):
    network, (_, prompt) = model(kind, context=4), sequences(9)
    first, again, other = (draw(network, prompt, 20, seed=seed)[0] for seed in (1, 1, 2))
    assert len(first) == 20
    assert first == again != other
