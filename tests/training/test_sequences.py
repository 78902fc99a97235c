import numpy as np
import pytest
import torch
from torch import nn

from rung.nets.text.language import LanguageModel
from rung.nets.text.tagger import Tagger
from rung.training.batches import BucketedBatches, by_length
from rung.training.sequences import NextTokenLoss, TaggingLoss, TokenBatch, log_probabilities
from tests.nets.text.tiny import TOKENS, recipe, shaken

IDS, TARGETS = np.random.default_rng(0).integers(4, TOKENS, size=(2, 3, 5))
WANTED = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 0, 0, 0, 0]], bool)
BATCH = TokenBatch.of((IDS,), TARGETS, WANTED, "cpu")
LENGTHS = np.random.default_rng(0).lognormal(3, 0.7, 1000).astype(int)


def log_chances(network):
    """Of each target, and the mean of all tokens in its place."""
    every = network(*BATCH.inputs).log_softmax(2).numpy(force=True)
    return np.take_along_axis(every, TARGETS[..., None], 2)[..., 0], every.mean(2)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", ["next token", "tags", "chained tags"])
def test_the_loss_is_a_mean_over_wanted_tokens_and_is_smoothed_only_in_training(kind, training):
    torch.manual_seed(0)
    given = recipe("gru", dropout=0.0, label_smoothing=0.2)
    if kind == "next token":
        objective = NextTokenLoss(shaken(LanguageModel(TOKENS, given, 5)), given)
    else:
        free = torch.ones(TOKENS + 1, TOKENS, dtype=torch.bool) if kind != "tags" else None
        objective = TaggingLoss(Tagger(nn.Embedding(TOKENS, 4), 4, TOKENS, free), given)
        shaken(objective.network.head)
    own, even = log_chances(objective.network)
    expected = -(0.8 * own + 0.2 * even if training else own)[WANTED].mean()
    objective.train(training).network.eval()
    assert objective(BATCH)["loss"].item() == pytest.approx(expected, rel=1e-5)
    assert len(BATCH) == 8


def test_each_row_gets_the_log_probability_of_its_wanted_tokens():
    network, wanted = shaken(LanguageModel(TOKENS, recipe("gru"), 5)), WANTED.copy()
    wanted[0, :2] = wanted[2] = False
    found = log_probabilities(network, TokenBatch.of((IDS,), TARGETS, wanted, "cpu"))
    assert found == pytest.approx((log_chances(network)[0] * wanted).sum(1), rel=1e-5)


def epoch(number, rows, size, even, lengths=LENGTHS):
    batches = BucketedBatches(rows, size, 0, lambda chosen, _: chosen, lengths[None], even)
    steps = batches.steps_per_epoch
    return [batches(number * steps + step).tolist() for step in range(steps)]


@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("size", [0, 1, 7, 999])
def test_buckets_give_each_row_once_and_no_empty_batch(size, even):
    rows, lengths = np.arange(3, 200, 2), LENGTHS.copy()
    lengths[[5, 7]] = 10**6, 0
    batches = epoch(1, rows, size, even, lengths)
    assert all(batches)
    assert sorted(row for batch in batches for row in batch) == rows.tolist()


@pytest.mark.parametrize("even", [True, False])
def test_buckets_hold_little_padding_and_change_with_the_epoch(even):
    first, again, second = (epoch(number, np.arange(1000), 20, even) for number in (0, 0, 1))
    assert sum(len(batch) * LENGTHS[batch].max() for batch in first) < 1.15 * LENGTHS.sum()
    sizes = [LENGTHS[batch].sum() if even else len(batch) for batch in first]
    assert np.std(sizes) < 0.1 * np.mean(sizes)
    assert first == again
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < len(first) / 4


def test_batches_by_length_keep_to_their_tokens_unless_one_sequence_is_longer():
    batches = list(by_length(LENGTHS, 100))
    assert sorted(np.concatenate(batches)) == list(range(1000))
    assert all(len(batch) * LENGTHS[batch].max() <= 100 or len(batch) == 1 for batch in batches)
    assert len(batches) < 2 * LENGTHS.sum() / 100
