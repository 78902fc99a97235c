"""Planted label errors: rung's label-errors.csv against cleanlab on five folds of LightGBM.

    python -m benchmarks.diagnosis.labels [--tables letter digits phoneme] [--noise 0.1] [--work W]

Both see every row of the same noisy table, and are scored against the rows that were changed.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks.sources import TABLES, data_folder

NAMES = ("letter", "digits", "phoneme", "adult", "bank", "titanic")
TARGET = "given"


def load(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The inputs, and each row's class as a code."""
    if name == "digits":
        from sklearn.datasets import load_digits

        inputs, labels = load_digits(as_frame=True, return_X_y=True)
    else:
        table = next(table for table in TABLES if table.name == name)
        path = data_folder() / "tables" / table.file
        inputs = pd.read_csv(path, sep=table.separator).drop(columns=list(table.drop))
        labels = inputs.pop(table.target)
    return inputs, pd.factorize(labels, sort=True)[0]


def planted(labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """``share`` of the labels, each changed to another class at random."""
    random, classes = np.random.default_rng(seed), labels.max() + 1
    rows = random.choice(len(labels), round(share * len(labels)), replace=False)
    noisy = labels.copy()
    noisy[rows] = (labels[rows] + random.integers(1, classes, len(rows))) % classes
    return noisy


def by_rung(
    inputs: pd.DataFrame, labels: np.ndarray, work: float | None, seed: int
) -> tuple[np.ndarray, str]:
    """The suspected rows, and the severity of the run's finding."""
    frame = inputs.assign(**{TARGET: [f"class {label}" for label in labels]})
    with tempfile.TemporaryDirectory() as folder:
        run = rung.train(frame, TARGET, out=Path(folder) / "run", work=work, seed=seed)
        rows = pd.read_csv(run.path / "label-errors.csv")["id"].to_numpy(int)
        severities = [each.severity for each in run.findings if each.kind == "label-errors"]
    return rows, severities[0] if severities else "none"


def by_cleanlab(inputs: pd.DataFrame, labels: np.ndarray, seed: int) -> np.ndarray:
    from cleanlab.filter import find_label_issues
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    model = LGBMClassifier(random_state=seed, verbose=-1, n_jobs=1)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    inputs = pd.get_dummies(inputs).to_numpy(float)
    probabilities = cross_val_predict(model, inputs, labels, cv=folds, method="predict_proba")
    return np.flatnonzero(find_label_issues(labels, probabilities, n_jobs=1))


def scored(suspects: np.ndarray, wrong: np.ndarray) -> str:
    """Precision, recall, F1, and the mistakes: false suspects and missed errors."""
    hits, changed = wrong[suspects].sum(), wrong.sum()
    precision, recall = hits / max(len(suspects), 1), hits / max(changed, 1)
    f1 = 2 * hits / max(len(suspects) + changed, 1)
    return f"{precision:.3f} | {recall:.3f} | {f1:.3f} | {len(suspects) + changed - 2 * hits:,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=NAMES, default=NAMES[:3])
    parser.add_argument("--noise", nargs="+", type=float, default=[0.1])
    parser.add_argument("--work", type=float, help="rung's setting `work`; its default if unset")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="leave cleanlab out")
    options = parser.parse_args()

    print("| Table | Noise | Tool | Precision | Recall | F1 | Mistakes | Finding |")
    print("| --- " * 8 + "|")
    for name in options.tables:
        inputs, labels = load(name)
        for share in options.noise:
            noisy = planted(labels, share, options.seed)
            start, wrong = f"| {name} | {share:.0%} |", noisy != labels
            suspects, severity = by_rung(inputs, noisy, options.work, options.seed)
            print(f"{start} rung | {scored(suspects, wrong)} | {severity} |", flush=True)
            if not options.alone:
                suspects = by_cleanlab(inputs, noisy, options.seed)
                print(f"{start} cleanlab | {scored(suspects, wrong)} | |", flush=True)


if __name__ == "__main__":
    main()
