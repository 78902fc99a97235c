import unicodedata

import numpy as np
import pytest

from rung.metrics.rouge import rouge_l, rouge_metrics, rouge_n, rouge_words

PIECES = ["the", "The", "cat", "sat", "on", "a", "mat.", "it's", "3.5", "x_y", "state-of-art", "!"]


def test_scores_equal_those_of_rouge_score():
    from rouge_score.rouge_scorer import RougeScorer

    rng = np.random.default_rng(0)
    references, texts = (
        [" ".join(rng.choice(PIECES, rng.integers(0, 15))) for _ in range(200)] for _ in range(2)
    )
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"])
    expected = [scorer.score(*pair) for pair in zip(references, texts, strict=True)]
    for name, theirs in (("rouge_1", "rouge1"), ("rouge_2", "rouge2"), ("rouge_l", "rougeL")):
        score = rouge_metrics()[name].score(references, [{"text": text} for text in texts])
        assert score == pytest.approx(100 * np.mean([row[theirs].fmeasure for row in expected]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Привет, мир!", ["привет", "мир"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("我爱GPT２。", ["我", "爱", "gpt2"]),
        ("ที่นี่", ["ที่", "นี่"]),
        (unicodedata.normalize("NFD", "Café crème"), ["café", "crème"]),
    ],
)
def test_words_of_any_script_count(text, words):
    assert list(rouge_words(text)) == words
    assert rouge_l(text, text) == rouge_n(text, text, 2) == 1


def test_chinese_is_scored_by_characters():
    assert rouge_n("今天天气很好", "今天天气不好", 1) == pytest.approx(5 / 6)
    assert rouge_n("今天天气很好", "今天天气不好", 2) == pytest.approx(3 / 5)
