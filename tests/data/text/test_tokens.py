import unicodedata

import numpy as np
import pytest

from rung.data.text import tokens
from rung.data.text.sequences import Pieces, Tokenised, span_indices
from rung.data.text.tokens import END, PAD, START, UNKNOWN, Vocabulary, words_of
from rung.nets.text import embedding

UNITS = ["characters", "words", "subwords"]
TEXTS = [
    "The cat's café,  2.5 km\tup.\n",
    "很快，好吃",
    "ありがとう東京",
    "ok 👨‍🔧👍🏽",
    "",
    "हिन्दी\x85x",
]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't stop, Zoë!", ["Don't", "stop", ",", "Zoë", "!"]),
        ("我爱NLP。", ["我", "爱", "NLP", "。"]),
        ("すしとラテ", ["す", "し", "と", "ラ", "テ"]),
        ("hi👨‍🔧👍🏽🇳🇴", ["hi", "👨‍🔧", "👍🏽", "🇳🇴"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        (" \xa0\x85\n", []),
        ("", []),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert words_of(text) == words


@pytest.mark.parametrize("spacing", ["kept", "added"])
@pytest.mark.parametrize("unit", UNITS)
def test_a_vocabulary_that_writes_gives_its_texts_back(unit, spacing):
    vocabulary = Vocabulary(unit, spacing=spacing).fitted(TEXTS, 400)
    encoded = vocabulary.encode(TEXTS).framed(START, END)
    assert [vocabulary.decode(encoded[row]) for row in range(len(TEXTS))] == TEXTS


@pytest.mark.parametrize(("unit", "new"), [("characters", "abz"), ("words", "ab a z")])
def test_only_the_fitted_texts_give_tokens(unit, new):
    vocabulary = Vocabulary(unit).fitted(["ab a"], 100)
    assert (vocabulary.encode([new])[0] == UNKNOWN).tolist() == [False, False, True]
    assert "z" not in vocabulary.tokens


def test_subwords_merge_what_is_common_and_spell_what_is_new():
    vocabulary = Vocabulary("subwords", spacing="added").fitted(["banana bandana"] * 3, 300)
    assert vocabulary.encode(["banana bandana"]).lengths.tolist() == [2]
    assert [vocabulary.decode(vocabulary.encode([text])[0]) for text in TEXTS] == TEXTS


@pytest.mark.parametrize(("most", "least", "kept"), [(9, 1, "cabd"), (2, 1, "ca"), (9, 2, "cab")])
def test_the_commonest_tokens_are_kept(most, least, kept):
    assert Vocabulary("words").fitted(["d b b c", "c c a a"], most, least).tokens == tuple(kept)


@pytest.mark.parametrize("unit", UNITS)
def test_accents_and_ignored_capitals_have_one_spelling(unit):
    vocabulary = Vocabulary(unit, lowercase=True).fitted(["café olé"], 300)
    encoded = vocabulary.encode([unicodedata.normalize("NFD", "CAFÉ Olé")])
    assert vocabulary.decode(encoded[0]) == "café olé"


@pytest.mark.parametrize("unit", UNITS)
def test_no_texts_and_empty_texts_have_no_tokens(unit):
    vocabulary = Vocabulary(unit).fitted(["", ""], 300)
    assert len(vocabulary.encode([])) == 0
    assert vocabulary.encode(["", ""]).padded(np.arange(2)).tolist() == [[PAD], [PAD]]


@pytest.mark.parametrize("unit", UNITS)
def test_half_an_emoji_leaves_the_rest_of_its_text(unit):
    vocabulary = Vocabulary(unit).fitted(["cut off \ud83d"], 300)
    assert vocabulary.decode(vocabulary.encode(["cut off \ud83d"])[0]).startswith("cut off")


@pytest.mark.parametrize("name", ["PAD", "UNKNOWN", "START", "END"])
def test_networks_and_vocabularies_agree_on_special_tokens(name):
    assert getattr(tokens, name) == getattr(embedding, name)


def test_stored_sequences_behave_as_lists():
    lists = [[], [5, 6, 7], [], [], [8], [9, 4], []]
    stored = Tokenised.joined([Tokenised.of(lists[:3]), Tokenised.of(lists[3:])])

    def listed(found):
        return [found[row].tolist() for row in range(len(found))]

    assert listed(stored.cut(2)) == [one[:2] for one in lists]
    assert listed(stored.framed(2, 3)) == [[2, *one, 3] for one in lists]
    assert stored.padded(np.array([5, 0, 1]), -1).tolist() == [[9, 4, -1], [-1] * 3, [5, 6, 7]]
    assert stored.owners.tolist() == [1, 1, 1, 4, 5, 5]


def test_long_examples_are_cut_into_even_pieces_that_cover_them():
    pieces = Pieces.of(np.array([0, 4, 4]), np.array([4, 4, 14]), 4)
    assert pieces.owners.tolist() == [0, 2, 2, 2]
    assert sorted(pieces.lengths) == [3, 3, 4, 4]
    assert pieces.belonging(np.array([2, 1, 0])).tolist() == [1, 2, 3, 0]
    places, inside = span_indices(pieces.starts, pieces.ends)
    assert places[inside].tolist() == list(range(14))
