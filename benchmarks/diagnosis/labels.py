"""Planted label errors: rung's label-errors.csv against cleanlab on five folds of LightGBM.

Both see every row of the same noisy table, and are scored against the rows that were changed.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks.diagnosis.case import cached
from benchmarks.diagnosis.pools import TARGET, everything

TUNING = {"digits": 2_000, "phoneme": 6_000, "adult": 10_000}  # and the most rows of each
REPORTED = {"letter": 10_000, "bank": 10_000, "fashion": 3_000}
NOISE, WORK = 0.1, 0.5
Scores = dict[str, dict[str, float]]


def load(name: str, most: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The inputs, with a column for each pixel of an image, and each row's class as a code."""
    rows = everything(name)
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:most]]
    inputs = pd.DataFrame(rows.x.reshape(len(rows), -1)).add_prefix("p") if rows.images else rows.x
    return inputs, pd.factorize(rows.y, sort=True)[0]


def planted(labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """``share`` of the labels, each changed to another class at random."""
    random, classes = np.random.default_rng(seed), labels.max() + 1
    rows = random.choice(len(labels), round(share * len(labels)), replace=False)
    noisy = labels.copy()
    noisy[rows] = (labels[rows] + random.integers(1, classes, len(rows))) % classes
    return noisy


def by_rung(inputs: pd.DataFrame, labels: np.ndarray, seed: int) -> np.ndarray:
    frame = inputs.assign(**{TARGET: [f"class {label}" for label in labels]})
    with tempfile.TemporaryDirectory() as folder:
        run = rung.train(frame, TARGET, out=Path(folder) / "run", work=WORK, seed=seed)
        return pd.read_csv(run.path / "label-errors.csv")["id"].to_numpy(int)


def by_cleanlab(inputs: pd.DataFrame, labels: np.ndarray, seed: int) -> np.ndarray:
    from cleanlab.filter import find_label_issues
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    model = LGBMClassifier(random_state=seed, verbose=-1, n_jobs=1)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    inputs = pd.get_dummies(inputs).to_numpy(float)
    probabilities = cross_val_predict(model, inputs, labels, cv=folds, method="predict_proba")
    return np.flatnonzero(find_label_issues(labels, probabilities, n_jobs=1))


def scored(suspects: np.ndarray, wrong: np.ndarray) -> dict[str, float]:
    """Mistakes are false suspects and missed errors."""
    hits, changed = int(wrong[suspects].sum()), int(wrong.sum())
    return {
        "precision": hits / max(len(suspects), 1),
        "recall": hits / changed,
        "f1": 2 * hits / (len(suspects) + changed),
        "mistakes": len(suspects) + changed - 2 * hits,
    }


def _case(name: str, most: int) -> Scores:
    inputs, labels = load(name, most)
    noisy = planted(labels, NOISE, 0)
    tools = {"rung": by_rung, "cleanlab": by_cleanlab}
    return {tool: scored(find(inputs, noisy, 0), noisy != labels) for tool, find in tools.items()}


def figures(tuning: bool, folder: Path) -> dict[str, dict[str, float]]:
    return {
        f"{name}, {tool}": scores
        for name, most in (TUNING if tuning else REPORTED).items()
        for tool, scores in cached(folder, name, Scores, partial(_case, name, most)).items()
    }
