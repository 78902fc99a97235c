from itertools import product

import pytest
import torch

from rung.nets.text.beam import beam_search
from rung.nets.text.embedding import END, START
from rung.nets.text.seq2seq import translator_of
from rung.settings.text import Decoding
from tests.nets.text.tiny import TOKENS, recipe, sequences, shaken

WORDS = (4, 5, 6)


class Erratic:
    """Odds drawn anew for each source and each history, so that greed seldom pays."""

    def __init__(self):
        scores = 2 * torch.randn(997, 7)
        scores[:, : END + 1] -= 3
        self.table = scores.log_softmax(1)

    def begin(self, source):
        return [source.sum(1)], [torch.zeros(len(source), dtype=torch.long)]

    def step(self, tokens, fixed, changing):
        history = 7 * changing[0] + tokens
        return self.table[(history + 31 * fixed[0]) % 997], [history]

    def __call__(self, source, previous):
        (fixed, changing), found = self.begin(source), []
        for tokens in previous.T:
            scores, changing = self.step(tokens, fixed, changing)
            found.append(scores)
        return torch.stack(found, 1)


@pytest.fixture(params=["erratic", "gru", "lstm-attention", "transformer"])
def network(request):
    if request.param == "erratic":
        return Erratic()
    found = shaken(translator_of(TOKENS, 7, recipe(request.param), 9))
    found.readout.bias.data[END] -= 1.5
    return found.requires_grad_(False)


def searched(network, source, limits, **options):
    return beam_search(
        network.step, *network.begin(source), torch.tensor(limits), Decoding(**options)
    )


def every_output(network, source, limit):
    found = {}
    for length in range(limit + 1):
        whole = torch.tensor([(START, *words, END) for words in product(WORDS, repeat=length)])
        scores = network(source.expand(len(whole), -1), whole[:, :-1]).log_softmax(2)
        totals = scores.gather(2, whole[:, 1:, None]).sum((1, 2))
        found |= zip(map(tuple, whole[:, 1:-1].tolist()), totals.tolist(), strict=True)
    return found


@pytest.mark.parametrize("penalty", [0.0, 0.7, 1.0])
def test_a_beam_that_holds_everything_equals_exhaustive_search(network, penalty):
    (rows, source), limits = sequences(2, 5, 1, 3, 4, 6), [4, 2, 0, 3, 4, 4]
    outputs = searched(network, source, limits, beam_width=121, length_penalty=penalty)
    for row, limit, output in zip(rows, limits, outputs, strict=True):
        every = every_output(network, row, limit)
        _, best = max((total / (len(one) + 1) ** penalty, one) for one, total in every.items())
        assert tuple(output.tokens) == best
        assert output.log_probability == pytest.approx(every[best], abs=1e-4)


def test_a_beam_of_one_is_greedy(network):
    rows, source = sequences(2, 5, 1, 3)
    for row, output in zip(rows, searched(network, source, [6] * 4, beam_width=1), strict=True):
        written = [START]
        while len(written) <= 6 and written[-1] != END:
            written.append(
                END + int(network(row[None], torch.tensor([written]))[0, -1, END:].argmax())
            )
        assert output.tokens == [token for token in written if token > END]


@pytest.mark.parametrize("width", [2, 5])
def test_an_output_owes_nothing_to_its_batch_mates(network, width):
    (rows, source), limits = sequences(2, 5, 1, 3, 4), [1, 7, 0, 3, 5]
    outputs = searched(network, source, limits, beam_width=width)
    for row, limit, output in zip(rows, limits, outputs, strict=True):
        (alone,) = searched(network, row[None], [limit], beam_width=width)
        assert output.tokens == alone.tokens
        assert output.log_probability == pytest.approx(alone.log_probability, abs=1e-4)


@pytest.mark.parametrize(
    ("width", "penalty", "tokens", "chance"),
    [(1, 0, [4, 6], 0.5 * 0.6), (2, 0, [5], 0.4 * 0.9), (2, 1, [4, 6], 0.5 * 0.6)],
)
def test_width_finds_the_likelier_output_and_normalising_the_longer(width, penalty, tokens, chance):
    table = torch.zeros(7, 7)
    table[[START, 4, 5, 6], END:] = torch.tensor(
        [[0.1, 0.5, 0.4, 0], [0.4, 0, 0, 0.6], [0.9, 0, 0, 0.1], [1, 0, 0, 0]]
    )
    decoding = Decoding(beam_width=width, length_penalty=penalty)
    (output,) = beam_search(
        lambda last, *_: (table[last].log(), []), [], [], torch.tensor([5]), decoding
    )
    assert output.tokens == tokens
    assert torch.e**output.log_probability == pytest.approx(chance)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_repeated_ngrams_gives_the_best_output_that_has_none(size):
    torch.manual_seed(size)
    network, (rows, source), limits = Erratic(), sequences(2, 5, 1, 3), torch.full((4,), 5)
    decoding = Decoding(beam_width=400, length_penalty=3)
    outputs = beam_search(network.step, *network.begin(source), limits, decoding, size)
    for row, output in zip(rows, outputs, strict=True):
        ranked = []
        for words, total in every_output(network, row, 5).items():
            ngrams = [words[start : start + size] for start in range(len(words) - size + 1)]
            if len(set(ngrams)) == len(ngrams):
                ranked.append((total / (len(words) + 1) ** 3, words))
        assert tuple(output.tokens) == max(ranked)[1]
