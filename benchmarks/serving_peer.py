"""The usual way to serve a table: a scikit-learn pipeline with an MLP, in a plain FastAPI route."""

import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def fitted(train: pd.DataFrame, target: str) -> Pipeline:
    """With the default MLP. Its epochs have no bearing on the time of a prediction."""
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    pipeline = make_pipeline(columns, MLPClassifier(max_iter=3, random_state=0))
    with warnings.catch_warnings(action="ignore"):
        return pipeline.fit(train.drop(columns=target), train[target])


def answers(pipeline: Pipeline, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    classes = pipeline.classes_.tolist()
    return [
        {
            "prediction": classes[own.argmax()],
            "probabilities": dict(zip(classes, own.tolist(), strict=True)),
        }
        for own in pipeline.predict_proba(pd.DataFrame(rows))
    ]


class Body(BaseModel):
    inputs: list[dict[str, Any]]


def main() -> None:
    """The route is ``async``, which spares it the hand-over to a pool of threads."""
    pipeline, app = pickle.loads(Path(sys.argv[1]).read_bytes()), FastAPI()

    @app.post("/predict")
    async def predict(body: Body) -> dict[str, Any]:
        return {"predictions": answers(pipeline, body.inputs)}

    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)


if __name__ == "__main__":
    main()
