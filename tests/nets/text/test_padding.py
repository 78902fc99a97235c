import pytest
import torch
from torch.nn.functional import pad

from rung.nets.text.cells import CELLS
from rung.nets.text.classifiers import Bag, Classifier
from rung.nets.text.seq2seq import TRANSLATORS, translator_of
from rung.nets.text.tagger import Tagger, WordEncoder
from tests.nets.text.tiny import POSITIONS, TOKENS, assert_close, recipe, sequences, shaken

ENCODERS = [
    *((cell, {"bidirectional": both}) for cell in CELLS for both in (True, False)),
    ("lstm", {"hidden": (5, 7, 3), "truncate": 2}),
    *((positions, {}) for positions in POSITIONS),
]


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        *ENCODERS,
        ("textcnn", {"hidden": (5,), "kernels": (1, 2, 3, 4, 5)}),
        ("bag", {}),
        ("bag", {"hidden": (), "embedding": None}),
    ],
)
def test_padding_never_changes_a_class_score(model, changes):
    given = recipe(model, **changes)
    network = shaken(Bag(TOKENS, 3, given) if model == "bag" else Classifier(TOKENS, 3, given, 9))
    rows, batch = sequences(3, 7, 1)
    assert_close(network(batch), torch.cat([network(row[None]) for row in rows]))


@pytest.mark.parametrize(("model", "changes"), [*ENCODERS, ("gru", {"character_width": 0})])
def test_padding_never_changes_a_tag_score(model, changes):
    reader = WordEncoder(TOKENS, TOKENS, recipe(model, **{"character_width": 4} | changes), 9)
    network = shaken(Tagger(reader, reader.width, 3, None))
    rows, words = sequences(3, 7, 1)
    letters = torch.randint(4, TOKENS, (3, 7, 4))
    letters[:, ::2, 2:] = letters[words == 0] = 0
    scores = network(words, words, pad(letters, (0, 3)))
    for row, spelled, found in zip(rows, letters, scores, strict=True):
        alone = network(row[None], row[None], spelled[None, : len(row)])
        assert_close(found[: len(row)], alone[0])


@pytest.mark.parametrize("both_ways", [True, False])
@pytest.mark.parametrize("model", [*TRANSLATORS, "sinusoidal", "learned"])
def test_padding_never_changes_a_translation_or_its_attention(model, both_ways):
    network = shaken(translator_of(TOKENS, TOKENS, recipe(model, bidirectional=both_ways), 9))
    (sources, source), (targets, target) = sequences(3, 7, 1), sequences(5, 1, 2)
    scores, looks = network(source, target), network.attention(source, target)
    assert (looks is None) == (model in CELLS)
    for row, (one, other) in enumerate(zip(sources, targets, strict=True)):
        assert_close(scores[row, : len(other)], network(one[None], other[None])[0])
        if looks is not None:
            inside = looks[row, : len(other), : len(one)]
            assert_close(inside, network.attention(one[None], other[None])[0])
            assert_close(inside.sum(1), torch.ones(len(other)))
