"""Baselines for text: the cheap models that a network has to beat."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from rung.core.records import Head
from rung.data.text.corpus import is_spaced
from rung.data.text.ngrams import Ngrams, inverse_document_frequency, presence, tfidf_weights
from rung.data.text.tokens import code_points

ORDER = 5
_MAX_NGRAMS, _C = 100_000, 4.0


def tf_idf(train: Sequence[str], others: Sequence[str]) -> tuple[sparse.csr_matrix, ...]:
    """The TF-IDF matrices of ``train`` and ``others``, fitted on ``train``.

    Of words and pairs of words, or of runs of characters where texts are single words.
    """
    blank = Ngrams(2, 0) if is_spaced(train) or len("".join(train[:100])) > 2_000 else Ngrams(2, 4)
    ngrams = blank.fitted(train, _MAX_NGRAMS)
    counts = [presence(ngrams.encode(texts), len(ngrams)) for texts in (train, others)]
    return tuple(tfidf_weights(part, inverse_document_frequency(counts[0])) for part in counts)


def linear(
    train: Sequence[str], truth: np.ndarray, heads: Sequence[Head], others: Sequence[str]
) -> np.ndarray:
    """Predictions of logistic or ridge regression on TF-IDF."""
    from sklearn.linear_model import LogisticRegression, Ridge

    inputs, new = tf_idf(train, others)
    columns = []
    for head, labels in zip(heads, truth.T, strict=True):
        known = labels < (len(head.classes) or np.inf)
        if not head.classes:
            columns.append(Ridge().fit(inputs[known], labels[known]).predict(new)[:, None])
            continue
        shares, seen = np.zeros((len(others), len(head.classes))), np.unique(labels[known])
        shares[:, seen.astype(int)] = 1.0
        if len(seen) > 1:
            model = LogisticRegression(max_iter=1_000, tol=1e-3 / len(train) ** 0.25)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The number of unique classes")
                model.fit(inputs[known], labels[known], np.full(len(labels[known]), _C))
            shares[:, seen.astype(int)] = model.predict_proba(new)
        columns.append(shares)
    return np.hstack(columns)


def nearest(train: Sequence[str], others: Sequence[str]) -> np.ndarray:
    """For each of ``others``, the place of the training text that is most like it."""
    inputs, new = tf_idf(train, others)
    turned, step = inputs.T.tocsr(), max(5_000_000 // len(train), 1)
    blocks = (
        (new[start : start + step] @ turned).toarray() for start in range(0, len(others), step)
    )
    return np.concatenate([block.argmax(axis=1) for block in blocks])


def commonest_tags(
    train: Iterable[tuple[Sequence[str], Sequence[str]]], others: Iterable[Sequence[str]]
) -> list[list[str]]:
    """The most-frequent-tag baseline.

    Each word gets the tag that it had most often, and a new word that of the rare ones.
    """
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for words, tags in train:
        for word, tag in zip(words, tags, strict=True):
            seen[word][tag] += 1
    usual = {word: tags.most_common(1)[0][0] for word, tags in seen.items()}
    rare = [usual[word] for word, tags in seen.items() if tags.total() == 1] or usual.values()
    otherwise = Counter(rare).most_common(1)[0][0]
    return [[usual.get(word, otherwise) for word in words] for words in others]


def character_ngram(train: Sequence[str], others: Sequence[str], ends: bool) -> np.ndarray:
    """The log probability of each of ``others`` under a character n-gram model.

    It is smoothed as by Witten and Bell (1991). If ``ends``, texts are items whose end is
    predicted; else they join up.
    """
    gap = "\0" * (ORDER - 1) if ends else ""
    known, new = (
        code_points("\0" * (ORDER - 1) + "".join(text + gap for text in texts)).astype(np.int64)
        for texts in (train, others)
    )
    counted, asked = ((x[ORDER - 1 :] > 0) | (x[ORDER - 2 : -1] > 0) for x in (known, new))
    shares = np.full(np.count_nonzero(asked), 1 / (len(np.unique(known)) + 1))
    for order in range(ORDER):
        (contexts, grams), (their_contexts, their_grams) = (
            _contexts(codes, order, mask) for codes, mask in ((known, counted), (new, asked))
        )
        kinds = _counts(contexts[~pd.Index(grams).duplicated()], their_contexts)
        total = _counts(contexts, their_contexts) + kinds
        blended = (_counts(grams, their_grams) + kinds * shares) / np.maximum(total, 1)
        shares = np.where(total > 0, blended, shares)
    owners = np.repeat(np.arange(len(others)), [len(text + gap) for text in others])[asked]
    return np.bincount(owners, np.log(shares), len(others))


def _contexts(codes: np.ndarray, order: int, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of the ``order`` characters before each one, without it and with it."""
    hashes = np.zeros(len(mask), np.int64)
    for back in range(order, 0, -1):
        hashes = (hashes + codes[ORDER - 1 - back : -back]) * 0x2545F4914F6CDD1D
    return hashes[mask], (hashes + codes[ORDER - 1 :])[mask]


def _counts(seen: np.ndarray, asked: np.ndarray) -> np.ndarray:
    return pd.Series(seen).value_counts(sort=False).reindex(asked, fill_value=0).to_numpy()
