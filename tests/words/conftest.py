import numpy as np
import pytest

from rung.api.vectors import WordVectors


@pytest.fixture
def vectors():
    """So few words that chance gets some analogies right. Two words recur in capitals."""
    words = (*(f"w{number}" for number in range(24)), "W1", "W2")
    return WordVectors(words, np.random.default_rng(0).normal(size=(26, 5)).astype(np.float32))
