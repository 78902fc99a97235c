"""Checks of the data before any training: leakage, ids, duplicates, imbalance and shift."""

from rung.diagnosis.data.check import DataChecks, check_data
from rung.diagnosis.data.parts import Census, CheckSetup, DataPart
from rung.diagnosis.data.profiles import ColumnShift, Profile, profile
from rung.diagnosis.data.shift import Shift, drift

__all__ = [
    "Census",
    "CheckSetup",
    "ColumnShift",
    "DataChecks",
    "DataPart",
    "Profile",
    "Shift",
    "check_data",
    "drift",
    "profile",
]
