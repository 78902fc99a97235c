import math

import pytest
import torch
from torch import nn

from rung.nets.text.cells import CELLS, Cell, Recurrent
from rung.nets.text.dropout import Dropout
from rung.nets.text.language import LanguageModel
from rung.nets.text.seq2seq import TRANSLATORS, translator_of
from rung.nets.text.transformer import Attention, Transformer, sinusoids
from tests.nets.text.tiny import POSITIONS, TOKENS, assert_close, recipe, sequences, shaken


def test_the_one_gate_unit_follows_its_formula():
    cell, x, c = Cell("one-gate", 3, 4), torch.randn(2, 5, 3), torch.randn(2, 4)
    outputs, last = cell(x, c)
    w, u = torch.cat([cell.unit.from_state.weight, cell.unit.from_input.weight], 1).chunk(2)
    b, d = cell.unit.from_input.bias.chunk(2)
    for t in range(5):
        both = torch.cat([c, x[:, t]], 1)
        gate = torch.sigmoid(both @ u.T + d)
        c = gate * torch.tanh(both @ w.T + b) + (1 - gate) * c
        assert_close(outputs[:, t], c)
    assert_close(last, c)


def test_a_deep_two_way_lstm_equals_that_of_pytorch_on_packed_sequences():
    ours = Recurrent("lstm", 3, recipe("lstm"), both_ways=True).eval()
    theirs = nn.LSTM(3, 8, 2, batch_first=True, bidirectional=True)
    for name, weight in theirs.named_parameters():
        stem, layer = name.removesuffix("_reverse").split("_l")
        cells = ours.backwards if name.endswith("reverse") else ours.forwards
        weight.data = cells[int(layer)].unit.get_parameter(f"{stem}_l0").data
    x, lengths = torch.randn(3, 5, 3), torch.tensor([5, 3, 1])
    mask = torch.arange(5) < lengths[:, None]
    packed, (last, _) = theirs(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))
    assert_close(ours(x, mask)[mask], nn.utils.rnn.pad_packed_sequence(packed, True)[0][mask])
    assert_close(ours.last(ours(x, mask), mask), torch.cat([last[-2], last[-1]], 1))


@pytest.mark.parametrize("kind", CELLS)
def test_truncation_stops_gradients_and_changes_no_output(kind):
    whole, cut = (Recurrent(kind, 3, recipe(kind, truncate=n), False).eval() for n in (None, 3))
    cut.load_state_dict(whole.state_dict())
    x, mask = torch.randn(1, 8, 3, requires_grad=True), torch.ones(1, 8, dtype=torch.bool)
    assert_close(cut(x, mask), whole(x, mask))
    for network, reached in ((whole, [0, 1, 2, 3, 4, 5]), (cut, [3, 4, 5])):
        (gradient,) = torch.autograd.grad(network(x, mask)[0, 5].sum(), x)
        assert gradient[0].any(1).nonzero().flatten().tolist() == reached


@pytest.mark.parametrize("model", [*CELLS, *POSITIONS])
def test_reading_on_from_a_state_or_cache_equals_a_full_pass(model):
    network, (_, ids) = shaken(LanguageModel(TOKENS, recipe(model), 8)), sequences(8, 8)
    full, state = network(ids), []
    for start, end in ((0, 3), (3, 4), (4, 7), (7, 8)):
        scores, state = network.next_logits(ids[:, start:end], state)
        assert_close(scores, full[:, end - 1])


@pytest.mark.parametrize("model", [*TRANSLATORS, "sinusoidal", "learned"])
def test_translating_step_by_step_equals_a_full_pass(model):
    network = shaken(translator_of(TOKENS, TOKENS, recipe(model), 8))
    (_, source), (_, target) = sequences(2, 6), sequences(4, 4)
    full, (fixed, changing) = network(source, target).log_softmax(2), network.begin(source)
    for place in range(4):
        scores, changing = network.step(target[:, place], fixed, changing)
        assert_close(scores, full[:, place])


def test_attention_and_its_shares_are_those_of_pytorch():
    ours, theirs = Attention(8, 2), nn.MultiheadAttention(8, 2, bias=False, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key.weight, ours.value.weight])
    theirs.out_proj.weight = ours.out.weight
    x, source, mask = torch.randn(2, 3, 8), torch.randn(2, 5, 8), sequences(5, 2)[1] > 0
    mixed, shares = theirs(x, source, source, key_padding_mask=~mask)
    keys, values = ours.entries(source)
    assert_close(ours(x, keys, values, mask, None), mixed)
    assert_close(ours.shares(x, keys, mask), shares)


def test_sinusoids_follow_the_paper():
    expected = [
        [wave(place / 10_000 ** (2 * i / 6)) for i in range(3) for wave in (math.sin, math.cos)]
        for place in (2, 3, 4)
    ]
    assert_close(sinusoids(2, 3, 6, torch.device("cpu")), torch.tensor(expected))


@pytest.mark.parametrize("positions", POSITIONS)
def test_all_positions_tell_order_and_only_rotary_ones_ignore_a_shift(positions):
    network, x = shaken(Transformer(6, recipe(positions), 8)), torch.randn(1, 6, 6)
    mask = torch.arange(6)[None] < 4
    outputs = network(x, mask)[:, :4]
    assert not outputs.allclose(network(x.flip(1), mask.flip(1)).flip(1)[:, :4], atol=1e-4)
    shifted = network(x.roll(2, 1), mask.roll(2, 1))[:, 2:]
    assert outputs.allclose(shifted, atol=1e-4) == (positions == "rotary")


@pytest.mark.parametrize("size", [200_000, 2_200_000])
@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(share, size):
    dropped = Dropout(share)(torch.ones(size))
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_dropout_is_independent_between_calls_set_by_the_seed_and_off_in_evaluation():
    dropout, x = Dropout(0.5), torch.ones(100, 500)
    torch.manual_seed(1)
    first, second = dropout(x), dropout(x)
    assert (first == second).float().mean() == pytest.approx(0.5, abs=0.01)
    torch.manual_seed(1)
    assert dropout(x).equal(first)
    assert dropout.eval()(x).equal(x)


def test_dropout_first_used_in_inference_mode_still_trains():
    dropout, x = Dropout(0.37), torch.ones(50, requires_grad=True)
    with torch.inference_mode():
        dropout(x)
    dropped = dropout(x)
    assert torch.autograd.grad(dropped.sum(), x)[0].equal(dropped)
