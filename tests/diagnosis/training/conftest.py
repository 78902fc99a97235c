import pytest
import torch
from sklearn.datasets import load_digits


@pytest.fixture(scope="session")
def digits():
    x, y = load_digits(return_X_y=True)
    return torch.tensor(x[:640] / 16, dtype=torch.float32), torch.tensor(y[:640])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
