import numpy as np
import pytest
from sklearn.decomposition import PCA

import rung
from rung.api.vectors import WordVectors

PAIRS = [("w0", "w3"), ("w4", "w5"), ("w6", "w7")]


@pytest.mark.parametrize("method", ["components", "mean"])
def test_neutral_words_lose_the_axis_and_lie_between_each_pair(vectors, method):
    equalised = [("w0", "w3"), ("w8", "w9"), ("w9", "w10")]
    found = vectors.debias(PAIRS, equalize=equalised, keep=["w11", "absent"], method=method)
    neutral = found.vectors.matrix[12:]
    np.testing.assert_allclose(neutral @ found.axis, 0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(found.vectors.matrix, axis=1), 1, atol=1e-6)
    for pair in equalised:
        first, second = (np.linalg.norm(neutral - found.vectors[word], axis=1) for word in pair)
        np.testing.assert_allclose(first, second, atol=1e-6)
    sides = [(one["w0"] - one["w3"]) @ found.axis for one in (vectors, found.vectors)]
    assert sides[0] * sides[1] > 0
    np.testing.assert_array_equal(found.vectors["w11"], vectors.units[11])
    assert found.summary.skipped == {"keep": ("absent",)}


def test_the_axis_is_the_first_component_of_the_centred_pairs(vectors):
    pairs = vectors.units[[[0, 3], [4, 5], [6, 7]]]
    pca = PCA().fit((pairs - pairs.mean(axis=1, keepdims=True)).reshape(6, 5))
    found = vectors.debias(PAIRS)
    assert abs(found.axis @ pca.components_[0]) == pytest.approx(1, abs=1e-5)
    assert found.summary.axis_share == pytest.approx(pca.explained_variance_ratio_[0], abs=1e-5)


@pytest.mark.parametrize("elsewhere", [0, 2])
def test_bias_is_recovered_only_if_it_also_lies_off_the_axis(elsewhere):
    matrix = np.random.default_rng(0).normal(size=(1002, 10)).astype(np.float32)
    matrix[:, 1] += elsewhere * np.sign(matrix[:, 0])
    matrix[:2] = np.eye(10)[2] + np.outer([1, -1], np.eye(10)[0])
    words = ("she", "he", *map(str, range(1000)))
    summary = WordVectors(words, matrix).debias([("she", "he")]).summary
    assert summary.direct_bias.after.value < 1e-6 < 0.2 < summary.direct_bias.before.value
    assert summary.recovered.after.value == pytest.approx(0.95 if elsewhere else 0.5, abs=0.07)


@pytest.mark.parametrize(("pairs", "words"), [(["w0"], "not two words"), ([("a", "b")], "None of")])
def test_unusable_pairs_are_refused(vectors, pairs, words):
    with pytest.raises(rung.RungError, match=words):
        vectors.debias(pairs)


@pytest.mark.parametrize("text", ["w8, w9, w10", "w8\nw9 0.5\nw10", '[["w8", 0.1], "w9", "w10"]'])
def test_every_word_of_a_list_counts(vectors, tmp_path, text):
    (tmp_path / "list").write_text(text)
    assert vectors.debias(PAIRS, neutral=tmp_path / "list").summary.neutralized == 3


def test_each_list_has_its_own_skipped_words(vectors):
    found = vectors.debias([*PAIRS, ("w8", "hers")], measure=["w9", "nurse", "hers"], keep=["w10"])
    assert found.summary.skipped == {"pairs": ("hers",), "measure": ("nurse", "hers")}
