"""A peer of ``benchmarks.tables`` as a command: read a table, fit, and predict the test rows.

It writes the columns that ``rung predict`` does. It needs only pandas and the peer, so that it can
run in the peer's own environment.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

_ONE_HOT_LEVELS = 8


def _categories(inputs: pd.DataFrame, options: argparse.Namespace) -> list[str]:
    return list(inputs.columns if options.coded else inputs.select_dtypes(exclude="number").columns)


def _predictions(model: Any, inputs: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    if options.regression:
        return pd.DataFrame({"prediction": model.predict(inputs)})
    frame = pd.DataFrame(model.predict_proba(inputs), columns=model.classes_)
    return frame.add_prefix("probability_")


def catboost(train: pd.DataFrame, test: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """CatBoost's defaults, but for several classes it one-hot encodes small categories.

    Its statistics for each class and pair of categories take it many minutes there.
    """
    from catboost import CatBoostClassifier, CatBoostRegressor

    target = train.pop(options.target)
    categories = _categories(train, options)
    train, test = (frame.fillna(dict.fromkeys(categories, "missing")) for frame in (train, test))
    settings: dict[str, Any] = {"random_seed": options.seed, "cat_features": categories}
    if not options.regression and target.nunique() > 2:
        settings["one_hot_max_size"] = _ONE_HOT_LEVELS
    kind = CatBoostRegressor if options.regression else CatBoostClassifier
    model = kind(**settings, verbose=False, allow_writing_files=False).fit(train, target.to_numpy())
    model.save_model(str(options.out.with_suffix(".cbm")))
    return _predictions(model, test, options)


def realmlp(train: pd.DataFrame, test: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """RealMLP-TD's defaults."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    target = train.pop(options.target)
    medians = train.median(numeric_only=True).fillna(0)
    types = dict.fromkeys(_categories(train, options), "category")
    train, test = (frame.fillna(medians).astype(types) for frame in (train, test))
    kind = RealMLP_TD_Regressor if options.regression else RealMLP_TD_Classifier
    model = kind(device="cpu", random_state=options.seed).fit(train, target.to_numpy())
    return _predictions(model, test, options)


def autogluon(train: pd.DataFrame, test: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """AutoGluon's medium preset, which is told the loss that it is judged by."""
    from autogluon.tabular import TabularPredictor

    types = dict.fromkeys(_categories(test, options), "category")
    train, test = train.astype(types), test.astype(types)
    classes = "binary" if train[options.target].nunique() == 2 else "multiclass"
    predictor = TabularPredictor(
        options.target,
        problem_type="regression" if options.regression else classes,
        eval_metric="root_mean_squared_error" if options.regression else "log_loss",
        path=str(options.out.with_suffix("")),
        verbosity=0,
        learner_kwargs={"random_state": options.seed},
    ).fit(train, presets="medium", time_limit=options.seconds)
    if options.regression:
        return pd.DataFrame({"prediction": predictor.predict(test)})
    return predictor.predict_proba(test).add_prefix("probability_")


def main() -> None:
    peers = {peer.__name__: peer for peer in (catboost, realmlp, autogluon)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    for name in ("train", "test", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--regression", action="store_true")
    parser.add_argument("--coded", action="store_true", help="every input is a category")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, help="AutoGluon's time limit")
    options = parser.parse_args()
    train, test = pd.read_csv(options.train), pd.read_csv(options.test)
    predictions = peers[options.peer](train, test.drop(columns=options.target), options)
    predictions.to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
