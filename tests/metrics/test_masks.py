import numpy as np
import pytest
from pycocotools import mask as coco
from sklearn.metrics import accuracy_score, f1_score, jaccard_score

from rung.metrics import masks


def test_scores_agree_with_scikit_learn_and_skip_void():
    rng = np.random.default_rng(0)
    true = [rng.choice([0, 1, 2, 255], (5 + n, 9)).astype(np.uint8) for n in range(6)]
    found = [
        np.where(rng.random(t.shape) < 0.5, t % 4, rng.integers(0, 4, t.shape)).astype(np.uint8)
        for t in true
    ]
    a, b = (np.concatenate([one.ravel() for one in each]) for each in (true, found))
    a, b = a[a != 255], b[a != 255]
    expected = {
        "miou": jaccard_score(a, b, average="macro"),
        "dice": f1_score(a, b, average="macro"),
    }
    expected["accuracy"] = accuracy_score(a, b)
    values = [[{"mask": masks.pack_mask(one)} for one in each] for each in (true, found)]
    assert {n: m.score(*values) for n, m in masks.mask_metrics(5).items()} == pytest.approx(
        expected
    )


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 0.995, 1])
def test_run_lengths_are_those_of_pycocotools(share):
    inside = np.random.default_rng(1).random((70, 90)) < share
    expected = coco.encode(np.asfortranarray(inside.astype(np.uint8)))
    assert masks.run_lengths(inside) == {"size": [70, 90], "counts": expected["counts"].decode()}
