"""Parts from a DataFrame, made much as the table task makes them."""

import numpy as np
import pandas as pd

from rung.core.records import Head
from rung.diagnosis.data import CheckSetup, DataPart, check_data


def head_of(y, numeric):
    if numeric:
        return Head("y", "regression"), np.asarray(y, float)[:, None]
    codes, classes = pd.factorize(np.asarray(y), sort=True)
    kind = "binary" if len(classes) == 2 else "multiclass"
    return Head("y", kind, tuple(classes.tolist())), np.where(codes < 0, np.nan, codes)[:, None]


def typed(frame):
    """Categoricals, and numbers that have been through float32."""
    columns = {}
    for name, column in frame.reset_index(drop=True).items():
        if column.dtype.kind in "iuf":
            centre, scale = column.dropna().median(), column.std() or 1.0
            scaled = ((column - centre) / scale).astype(np.float32)
            columns[name] = scaled.astype(float) * scale + centre
        else:
            columns[name] = column if column.dtype.kind == "M" else column.astype("category")
    return pd.DataFrame(columns)


def vectors_of(frame):
    blocks = []
    for _, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            common = column.cat.codes.value_counts().index[:30].to_numpy()
            blocks.append(column.cat.codes.to_numpy()[:, None] == common)
        else:
            numbers = (column - column.min()) / (column.std() or 1)
            blocks.append((numbers - numbers.dropna().median()).fillna(0).to_numpy(float)[:, None])
    return np.hstack(blocks).astype(np.float32)


def parts_of(frame, truth, rows, groups=None, vectors=None):
    """``rows`` maps each part's name to its positions."""
    digests = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    frame = typed(frame)
    vectors = vectors_of(frame) if vectors is None else vectors
    return [
        DataPart(
            name,
            at,
            truth[at],
            frame.iloc[at].reset_index(drop=True),
            vectors[at],
            digests[at],
            None if groups is None else groups[at],
        )
        for name, at in rows.items()
    ]


def random_split(frame, seed=0):
    """70/15/15, with exact copies kept together."""
    codes = pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]
    draw = np.random.default_rng(seed).random(codes.max() + 1)[codes]
    sides = np.digitize(draw, [0.7, 0.85])
    return {name: np.flatnonzero(sides == i) for i, name in enumerate(["train", "dev", "test"])}


def checked(frame, y, numeric=False, rows=None, groups=None, seed=0, **setup):
    head, truth = head_of(y, numeric)
    parts = parts_of(frame, truth, rows or random_split(frame, seed), groups)
    return check_data(parts, CheckSetup((head,), inputs=True, seed=seed, **setup))


def of_kind(checks, kind):
    return [finding for finding in checks.findings if finding.kind == kind]


def honest(rows=2000, seed=0):
    """Related columns, and a noisy number that depends on most of them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6)) + 0.7 * rng.normal(size=(rows, 1))
    frame = pd.DataFrame(x, columns=list("abcdef"))
    frame["plan"] = rng.choice(["free", "basic", "pro"], rows)
    y = x[:, :4].sum(axis=1) + (frame["plan"] == "pro").to_numpy() + 2 * rng.normal(size=rows)
    return frame, y
