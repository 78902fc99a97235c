import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from rung.data.text import ngrams
from rung.data.text.ngrams import Ngrams, inverse_document_frequency, presence, tfidf_weights
from tests.made_texts import reviews

TRAIN = [*reviews(30).review, "", "好 吃 👍", "好 吃", "a"]
NEW = [*reviews(5, seed=1).review, "never seen", "", "THE 好 吃"]


def plain_ngrams(text, words, characters):
    cut, line = text.lower().split(), f" {text.lower()} "
    found = [repr(cut[i : i + n]) for n in range(1, words + 1) for i in range(len(cut) - n + 1)]
    spans = range(min(3, characters), characters + 1) if characters else ()
    return found + [line[i : i + n] for n in spans for i in range(len(line) - n + 1)]


@pytest.mark.parametrize("chunk", [50, 500_000])
@pytest.mark.parametrize(("words", "characters", "least"), [(1, 0, 1), (3, 5, 2), (2, 2, 1)])
def test_tf_idf_of_hashes_is_that_of_scikit_learn(words, characters, least, chunk, monkeypatch):
    monkeypatch.setattr(ngrams, "_CHUNK_CHARACTERS", chunk)
    counter = CountVectorizer(
        analyzer=lambda text: plain_ngrams(text, words, characters), binary=True, min_df=least
    )
    theirs = TfidfTransformer().fit(counter.fit_transform(TRAIN))
    expected = theirs.transform(counter.transform(NEW))
    fitted = Ngrams(words, characters).fitted(TRAIN, 10**6, least)
    train, new = (presence(fitted.encode(texts), len(fitted)) for texts in (TRAIN, NEW))
    found = tfidf_weights(new, inverse_document_frequency(train))
    assert len(fitted) == 1 + len(counter.vocabulary_)
    assert (found @ found.T).toarray() == pytest.approx((expected @ expected.T).toarray(), abs=1e-5)


def test_the_ngrams_of_most_texts_are_kept():
    fitted = Ngrams(1, 0).fitted(["a b", "a b", "a c c c c"], 2, 1)
    assert fitted.encode(["a", "b", "c"]).lengths.tolist() == [1, 1, 0]


@pytest.mark.parametrize("text", ["", "a", "很好", "👍", "cut \ud83d", "a b c d"])
def test_a_text_has_the_same_ngrams_alone_as_among_others(text):
    texts = [*NEW, text, "x \ud83e"]
    fitted = Ngrams(3, 5).fitted(texts, 10**6, 1)
    assert np.array_equal(fitted.encode([text])[0], fitted.encode(texts)[len(NEW)])
    assert np.array_equal(fitted.sketch([text], 16)[0], fitted.sketch(texts, 16)[len(NEW)])


def test_a_wide_sketch_keeps_the_number_of_shared_ngrams():
    sketch = Ngrams(1, 0).sketch(["a b c c", "b c d e", ""], 1 << 16)
    assert (sketch @ sketch.T).tolist() == [[3, 2, 0], [2, 4, 0], [0, 0, 0]]
