"""Tiny text networks whose every weight matters, and batches for them."""

import torch
from torch.nn.utils.rnn import pad_sequence

from rung.settings import Recipe

TOKENS = 11
POSITIONS = ["sinusoidal", "learned", "rotary"]


def recipe(model, **changes):
    """A Transformer is named by its kind of positions."""
    named = {"model": "transformer", "positions": model} if model in POSITIONS else {"model": model}
    sizes = {"hidden": (8, 8), "embedding": 6, "attention_heads": 2, "dropout": 0.2}
    return Recipe(**named | sizes | changes)


def shaken(network):
    """In evaluation mode, with no weight left at zero."""
    for weight in network.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return network.eval()


def sequences(*lengths, tokens=TOKENS):
    rows = [torch.randint(4, tokens, (length,)) for length in lengths]
    return rows, pad_sequence(rows, batch_first=True)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
