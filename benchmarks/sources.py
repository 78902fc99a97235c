"""Where the benchmarks find their data, and the fifth-row split that they share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    """A table's file and target. With ``coded``, every input is a category written as a number."""

    name: str
    file: str
    target: str
    regression: bool = False
    separator: str = ","
    drop: tuple[str, ...] = ()
    large: bool = True
    folder: str = "tables"
    missing: tuple[str, ...] = ()
    coded: bool = False

    def split(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        path = data_folder() / self.folder / self.file
        frame = pd.read_csv(path, sep=self.separator, skipinitialspace=True, na_values=self.missing)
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


def _more(name: str, target: str, **details: Any) -> PublicTable:
    return PublicTable(name, f"{name}.csv.gz", target, large=False, folder="more-tables", **details)


MORE_TABLES = (
    _more("maternal-health", "RiskLevel"),
    _more("airfoil", "sound_pressure", regression=True),
    _more("hypothyroid", "Class", missing=("?",)),
    _more("hpc-jobs", "class"),
    _more("student-dropout", "Target", separator=";"),
    _more("caravan", "Purchase"),
    _more("online-shoppers", "Revenue"),
    _more("coupons", "Y", separator=";"),
    _more("check-times", "check_time", regression=True, drop=("package", "status")),
    _more("amazon-employee-access", "ACTION", coded=True),
    _more("protein", "y", regression=True),
)
