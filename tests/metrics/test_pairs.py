import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from rung.metrics import pairs


def people(count=60, persons=12):
    rng = np.random.default_rng(0)
    who = rng.integers(0, persons, count)
    vectors = rng.normal(size=(persons, 8))[who] + rng.normal(size=(count, 8))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    first, second = np.triu_indices(count, 1)
    same, similarity = who[first] == who[second], (vectors @ vectors.T)[first, second]
    return who.astype(str), [{"embedding": one} for one in vectors.tolist()], same, similarity


def test_scores_are_those_of_all_pairs():
    names, found, same, similarity = people()
    scores = {n: m.score(names, found) for n, m in pairs.pair_metrics(0.4).items()}
    accepted = similarity > 0.4
    expected = roc_auc_score(same, similarity), accepted[same].mean(), accepted[~same].mean()
    assert (scores["auc"], scores["recall"], scores["fpr"]) == pytest.approx(expected)


def test_a_sample_of_pairs_stands_for_many(monkeypatch):
    names, found, same, similarity = people(400, 20)
    monkeypatch.setattr(pairs, "MAX_PAIRS", 3000)
    drawn = pairs.collect(names, found)
    assert len({*zip(drawn.first, drawn.second, strict=True)}) == 6000 == 2 * drawn.same.sum()
    assert drawn.auc(np.ones(400)) == pytest.approx(roc_auc_score(same, similarity), abs=0.02)


@pytest.mark.parametrize("rate", [1e-6, 0.01, 0.2])
def test_the_threshold_accepts_as_many_strangers_as_it_may(rate):
    found = pairs.collect(*people()[:2])
    strangers = found.similarity[~found.same]
    assert np.sum(strangers > found.threshold(rate)) == int(rate * len(strangers))


def test_a_photo_under_the_wrong_name_is_the_most_misranked():
    vectors = np.eye(4).repeat(5, axis=0) + np.random.default_rng(0).normal(0, 0.05, (20, 4))
    names = np.array(list("abcd")).repeat(5)
    assert not pairs.Pairs.of(names, vectors).misranked().any()
    names[7] = "d"
    assert pairs.Pairs.of(names, vectors).misranked().argmax() == 7
