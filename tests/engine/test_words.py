import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from rung.engine.kernels.rows import aligned
from rung.engine.words import glove, word2vec
from rung.engine.words.scanning import BREAK, Scanner
from rung.nets.text.words import Embeddings
from rung.settings import Recipe
from rung.tasks.vectors.kernels import count_cooccurrences
from rung.tasks.vectors.negative_sampling import NegativeSampler, huffman_paths
from rung.tasks.vectors.scoring import scorer

WORDS, WIDTH = 12, 21
COUNTS = np.arange(WORDS, 0, -1.0) ** 2
TEXT = np.array([3, 1, BREAK, 5, 2, 7, 2, 0, 9, 11, 4, BREAK, 6, BREAK, 8, 8], np.int32)


def drawn(model, output="negative"):
    recipe = Recipe(model=model, output=output, window=4, subsample=0)
    torch.manual_seed(0)
    network = Embeddings(WORDS, WIDTH, recipe)
    for table in network.parameters():
        torch.nn.init.normal_(table, 0, 0.7)
    return network, NegativeSampler.of(COUNTS, recipe)


def laid_out(table):
    matrix = aligned(WORDS, WIDTH)
    matrix[:, :WIDTH] = table.detach()
    return matrix


@pytest.mark.parametrize("output", ["negative", "hierarchical"])
@pytest.mark.parametrize("model", ["skipgram", "cbow"])
@pytest.mark.parametrize(("centre", "context"), [(5, 5), (0, 1), (14, 1)])
def test_a_step_of_word2vec_is_that_of_autograd(model, output, centre, context):
    network, sampler = drawn(model, output)
    sampled = sampler.sampled(TEXT, np.random.default_rng(1))
    sampled = replace(sampled, reach=np.uint8(3) * (np.arange(len(TEXT)) == centre))
    loss = network(*sampler.questions(sampled))[0].sum()
    loss.backward()
    inputs, outputs = laid_out(network.inputs), laid_out(network.outputs)
    cbow = model == "cbow"
    found, count = word2vec.train_batch(inputs, outputs, sampled, sampler.paths, cbow, (0.1, 0.1))
    assert (found, count) == (pytest.approx(loss.item(), rel=1e-4), 1 if cbow else context)
    for after, table, rate in [
        (inputs, network.inputs, 0.1 * (context if cbow else 1)),
        (outputs, network.outputs, 0.1),
    ]:
        np.testing.assert_allclose(after[:, :WIDTH], table.data - rate * table.grad, atol=2e-5)
        assert not after[:, WIDTH:].any()


@pytest.mark.parametrize("model", ["skipgram", "cbow", "glove"])
def test_the_kernel_scores_as_the_module_does(model):
    network, sampler = drawn(model)
    network.slope.fill_(0.6)
    network.offsets.normal_()
    sampled = sampler.examination(TEXT)
    losses, counts = network(*sampler.questions(sampled))
    total, count = scorer(network, sampler)(sampled)
    assert (total, count) == (pytest.approx(losses.sum().item(), rel=1e-4), counts.sum())


@pytest.mark.parametrize("count", [0.5, 40.0])
def test_a_step_of_glove_is_that_of_autograd(count):
    network, _ = drawn("glove")
    biases = torch.randn(WORDS, 2, requires_grad=True)
    products = (network.inputs[[2, 5]] * network.outputs[[5, 2]]).sum(1)
    errors = products + biases[[2, 5], 0] + biases[[5, 2], 1] - math.log(count)
    weight = min((count / 10) ** 0.75, 1)
    loss = weight * errors.square().sum() / 2
    (weight * torch.nn.HuberLoss("sum", glove.MAX_ERROR)(errors, torch.zeros(2))).backward()
    inputs, outputs = laid_out(network.inputs), laid_out(network.outputs)
    sides = np.ones((WORDS, 2, 3), np.float32)
    sides[..., 0] = biases.detach()
    found = glove.train_pairs(inputs, outputs, sides, np.array([(2, 5, count)], glove.PAIR), 0.05)
    assert found == pytest.approx(loss.item(), rel=1e-4)
    pairs = (inputs, network.inputs), (outputs, network.outputs), (sides[..., 0], biases)
    for after, table in pairs:
        np.testing.assert_allclose(after[:, :WIDTH], table.data - 0.05 * table.grad, atol=1e-5)


def test_hierarchical_softmax_sums_to_one_on_a_shortest_code():
    counts = np.array([45, 16, 13, 12, 9, 5])  # the example of Cormen et al., of 224 bits
    paths = huffman_paths(counts)
    assert np.count_nonzero(paths, axis=1) @ counts == 224
    yes = np.random.default_rng(0).random(len(counts))[np.abs(paths)]
    chances = np.where(paths == 0, 1, np.where(paths > 0, yes, 1 - yes))
    assert chances.prod(axis=1).sum() == pytest.approx(1)


def test_negatives_and_subsampling_follow_word2vec():
    sampler, rng = NegativeSampler(COUNTS, "skipgram", 5, 5, 0.01), np.random.default_rng(0)
    sampled = sampler.sampled(np.zeros(100_000, np.int32), rng)
    ratio = COUNTS[0] / COUNTS.sum() / 0.01
    assert len(sampled.words) / 100_000 == pytest.approx((ratio**0.5 + 1) / ratio, abs=0.01)
    shares = np.bincount(sampled.noise.ravel()) / sampled.noise.size
    np.testing.assert_allclose(shares, COUNTS**0.75 / (COUNTS**0.75).sum(), atol=0.005)


@pytest.mark.parametrize("megabytes", [10, 0.002])
def test_pairs_are_counted_exactly_within_any_memory(megabytes, monkeypatch):
    words = np.random.default_rng(0).integers(-1, 40, 3000).astype(np.int32)
    expected = Counter()
    for line in np.split(words, np.flatnonzero(words < 0)):
        line = line[line >= 0].tolist()
        for gap in (1, 2, 3):
            for a, b in zip(line, line[gap:], strict=False):
                expected[min(a, b), max(a, b)] += (2 if a == b else 1) / gap
    sizes, table = [], glove.PairCounts
    monkeypatch.setattr(glove, "PairCounts", lambda n, *rest: sizes.append(n) or table(n, *rest))
    spool = count_cooccurrences(lambda: iter([words]), 3, 3 * len(words), megabytes)
    found = spool.read(0, spool.size).tolist()
    assert len(found) == len(expected)
    assert {(a, b): count for a, b, count in found} == pytest.approx(dict(expected), rel=1e-5)
    assert max(sizes) * glove.PAIR.itemsize <= megabytes * 1e6


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("at_marks", "expected"),
    [
        (True, "it's a café ¶ 你 好 the end x2 a ¶"),
        (False, "it's a café, ¶ 你好 the\N{EM DASH}end. x2 'a' ¶"),
    ],
)
def test_words_are_the_same_however_the_text_is_cut(size, at_marks, expected):
    text, scanner = "It's a CAFE\u0301,\n你好  the\N{EM DASH}end.\tx2 'a'", Scanner(True, at_marks)
    ids = np.concatenate([*scanner.scan(text[i : i + size] for i in range(0, len(text), size))])
    assert " ".join("¶" if i == BREAK else scanner.words[i] for i in ids) == expected
    assert len(set(scanner.words)) == len(scanner.words)
