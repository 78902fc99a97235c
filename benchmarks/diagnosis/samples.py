"""Small samples of real data sets, as tensors for other people's models."""

import gzip
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.sources import data_folder

TUNING = ("digits", "breast-cancer", "diabetes", "wine", "phoneme")
REPORTED = ("letter", "california", "fashion")
FASHION = Path("/usr/share/datasets/fashion-mnist")
ROWS = 2500


@dataclass(frozen=True, eq=False)
class Sample:
    """Scaled inputs, and class indices or standardised ``[n, 1]`` numbers.

    ``classes`` is 0 for numbers. ``side`` is that of a square image, or 0 for a table.
    """

    inputs: Tensor
    targets: Tensor
    classes: int
    side: int


def arrays(name: str) -> tuple[np.ndarray, np.ndarray]:
    from sklearn import datasets

    if name == "fashion":
        images, labels = (
            np.frombuffer(gzip.decompress((FASHION / file).read_bytes()), np.uint8, offset=offset)
            for file, offset in (
                ("t10k-images-idx3-ubyte.gz", 16),
                ("t10k-labels-idx1-ubyte.gz", 8),
            )
        )
        return images.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196), labels
    files = {
        "phoneme": ("phoneme.csv", "class"),
        "letter": ("letter-recognition.csv.gz", "letter"),
        "california": ("california-housing.csv.gz", "median_house_value"),
    }
    if name not in files:
        return getattr(datasets, f"load_{name.replace('-', '_')}")(return_X_y=True)
    file, target = files[name]
    frame = pd.read_csv(data_folder() / "tables" / file).dropna()
    return frame.drop(columns=target).select_dtypes("number").to_numpy(), frame[target].to_numpy()


@cache
def sample(name: str) -> Sample:
    x, y = arrays(name)
    rows = np.random.default_rng(0).permutation(len(x))[:ROWS]
    x, y = x[rows].astype(np.float32), y[rows]
    side = {"digits": 8, "fashion": 14}.get(name, 0)
    inputs = torch.from_numpy(x / x.max() if side else (x - x.mean(0)) / x.std(0))
    if name in ("diabetes", "california"):
        return Sample(inputs, torch.tensor((y - y.mean()) / y.std()).float()[:, None], 0, side)
    levels, codes = np.unique(y, return_inverse=True)
    return Sample(inputs, torch.from_numpy(codes), len(levels), side)
