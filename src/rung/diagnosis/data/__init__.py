"""What is wrong with the data, before any training: leaks, ids, copies, imbalance and shift."""

from rung.diagnosis.data.check import DataChecks, check_data
from rung.diagnosis.data.parts import Census, Part, Setup
from rung.diagnosis.data.profiles import ColumnShift, Profile, profile
from rung.diagnosis.data.shift import Shift, drift

__all__ = [
    "Census",
    "ColumnShift",
    "DataChecks",
    "Part",
    "Profile",
    "Setup",
    "Shift",
    "check_data",
    "drift",
    "profile",
]
