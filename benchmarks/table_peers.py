"""CatBoost and RealMLP-TD, with their default settings, on one table."""

import json
import time
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.sources import CACHE, PublicTable


@dataclass(frozen=True)
class Outcome:
    loss: float
    seconds: float


def _text_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number").columns)


def _measure(model: Any, table: PublicTable, train: pd.DataFrame, test: pd.DataFrame) -> Outcome:
    start = time.perf_counter()
    model.fit(train.drop(columns=table.target), train[table.target].to_numpy())
    seconds = time.perf_counter() - start
    inputs, truth = test.drop(columns=table.target), test[table.target].to_numpy()
    if table.regression:
        return Outcome(float(root_mean_squared_error(truth, model.predict(inputs))), seconds)
    probabilities = model.predict_proba(inputs).astype(np.float64)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return Outcome(float(log_loss(truth, probabilities, labels=model.classes_)), seconds)


def catboost(table: PublicTable, train: pd.DataFrame, test: pd.DataFrame, seed: int) -> Outcome:
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = _text_columns(train.drop(columns=table.target))
    gaps = dict.fromkeys(text, "missing")
    kind = CatBoostRegressor if table.regression else CatBoostClassifier
    model = kind(random_seed=seed, cat_features=text, verbose=False, allow_writing_files=False)
    return _measure(model, table, train.fillna(gaps), test.fillna(gaps))


def realmlp(table: PublicTable) -> Outcome:
    """Takes minutes a table, so the outcome is kept under ``.benchmarks/`` and reused."""
    kept = CACHE / f"realmlp-{table.name}.json"
    if kept.exists():
        return Outcome(**json.loads(kept.read_text()))
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    train, test = table.split()
    medians = train.median(numeric_only=True)
    text = dict.fromkeys(_text_columns(train.drop(columns=table.target)), "category")
    kind = RealMLP_TD_Regressor if table.regression else RealMLP_TD_Classifier
    train, test = (frame.fillna(medians).astype(text) for frame in (train, test))
    outcome = _measure(kind(device="cpu", random_state=0), table, train, test)
    CACHE.mkdir(exist_ok=True)
    kept.write_text(json.dumps(asdict(outcome)))
    return outcome
