"""Where the benchmarks find their data, and the fifth-row split that they share."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

CACHE = Path(".benchmarks")


def data_folder() -> Path:
    if "RUNG_DATA" not in os.environ:
        raise SystemExit("Set RUNG_DATA to the folder that holds tables/, text/ and vision/.")
    return Path(os.environ["RUNG_DATA"])


def fifth_rows(count: int) -> np.ndarray:
    """The test mask: every example whose 0-based position is 4 modulo 5."""
    return np.arange(count) % 5 == 4


@dataclass(frozen=True)
class PublicTable:
    name: str
    file: str
    target: str
    regression: bool = False
    separator: str = ","
    drop: tuple[str, ...] = ()
    large: bool = True

    def split(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        path = data_folder() / "tables" / self.file
        frame = pd.read_csv(path, sep=self.separator, skipinitialspace=True)
        frame = frame.drop(columns=list(self.drop))
        test = fifth_rows(len(frame))
        return frame[~test].reset_index(drop=True), frame[test].reset_index(drop=True)


TABLES = (
    PublicTable("adult", "adult-train.csv.gz", "income"),
    PublicTable("bank", "bank-additional-full.csv.gz", "y", separator=";"),
    PublicTable("letter", "letter-recognition.csv.gz", "letter"),
    PublicTable("phoneme", "phoneme.csv", "class", large=False),
    PublicTable(
        "titanic",
        "titanic.csv",
        "Survived",
        drop=("PassengerId", "Name", "Ticket", "Cabin"),
        large=False,
    ),
    PublicTable("california", "california-housing.csv.gz", "median_house_value", regression=True),
    PublicTable(
        "bike",
        "bike-sharing-hour.csv.gz",
        "cnt",
        regression=True,
        drop=("instant", "dteday", "casual", "registered"),
    ),
    PublicTable(
        "wine", "winequality-white.csv", "quality", regression=True, separator=";", large=False
    ),
)
