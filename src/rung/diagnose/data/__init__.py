"""What is wrong with the data, before any training: leaks, ids, copies, imbalance and shift."""

from rung.diagnose.data.check import DataChecks, check_data
from rung.diagnose.data.parts import Census, Part, Setup
from rung.diagnose.data.profiles import ColumnShift, Profile, profile
from rung.diagnose.data.shift import Shift, drift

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
