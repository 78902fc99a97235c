import math

import numpy as np
import pytest
from seqeval import metrics as seqeval

from rung.data.text.schemes import spans_of
from rung.metrics.sequences import likelihood_metrics, set_metrics

ENTITIES = set_metrics(spans_of, spans_of)


@pytest.mark.parametrize("name", ["f1", "precision", "recall"])
@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entity_scores_agree_with_seqeval_and_weights_are_repeats(name, prefixes):
    rng = np.random.default_rng(0)
    tags = ["O", "O", *(f"{prefix}-{label}" for prefix in prefixes for label in ("PER", "A-B"))]
    truth = [rng.choice(tags, rng.integers(1, 9)).tolist() for _ in range(60)]
    found = [[t if rng.random() < 0.7 else str(rng.choice(tags)) for t in one] for one in truth]
    for weights in (np.ones(60, int), rng.integers(4, size=60)):
        rows = np.repeat(range(60), weights)
        repeated = ([side[row] for row in rows] for side in (truth, found))
        expected = getattr(seqeval, f"{name}_score")(*repeated)
        assert ENTITIES[name].score(truth, found, weights) == pytest.approx(expected)


def test_finding_nothing_has_no_precision_and_an_f1_of_zero():
    scores = {name: metric.score([["B-A"]], [["O"]]) for name, metric in ENTITIES.items()}
    assert scores == pytest.approx({"f1": 0, "precision": math.nan, "recall": 0}, nan_ok=True)


def test_even_odds_on_sixteen_tokens_of_two_characters_cost_two_bits_a_character():
    found = [{"log_probability": -n * math.log(16), "tokens": n} for n in (3, 10)]
    scores = {name: metric.score([5, 21], found) for name, metric in likelihood_metrics().items()}
    expected = {"bits_per_character": 2, "nats_per_character": math.log(4), "perplexity": 16}
    assert scores == pytest.approx(expected)
