"""Files that come from one photo, video, recording or speaker, found by their names and content."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Files:
    """Each example's name, and its uint8 pixels [channels, height, width] or its sound samples."""

    names: np.ndarray
    signals: np.ndarray | Sequence[np.ndarray]
