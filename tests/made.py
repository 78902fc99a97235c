"""Small tables whose right answers are known."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

DEVICE = os.environ.get("RUNG_TEST_DEVICE", "cpu")
"""Where the contract suite and the tests of the stacked engine train."""
QUICK = {"trials": 1, "folds": 0, "hidden": [32], "epochs": 30, "learning_rate": 0.02, "bins": 0}


def shop(rows=400, seed=0):
    """`sold` and `price` follow from `size` and `colour`. `noise` says nothing."""
    rng = np.random.default_rng(seed)
    size = rng.normal(size=rows).round(4)
    colour = rng.choice(["red", "green", "blue"], rows)
    score = size + 1.5 * (colour == "red")
    return pd.DataFrame(
        {
            "size": size,
            "colour": colour,
            "noise": rng.normal(size=rows).round(4),
            "sold": np.where(score > 0.8, "Yes", "No"),
            "price": (100 + 20 * score + rng.normal(size=rows)).round(2),
        }
    )


def sales(rows=400, seed=0):
    return shop(rows, seed).drop(columns="price")


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def real(name):
    if "RUNG_DATA" not in os.environ:
        pytest.skip("RUNG_DATA is not set")
    return Path(os.environ["RUNG_DATA"]) / name


def messages(run, kind=None):
    return " ".join(f"{f.message} {f.advice}" for f in run.findings if kind in (None, f.kind))
