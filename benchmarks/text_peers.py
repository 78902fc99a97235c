"""What rung's text tasks are measured against.

python -m benchmarks.text_peers TRAIN TEST    # a plain loop with nanoGPT's CPU settings
"""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

LAYERS, HEADS, WIDTH, CONTEXT, BATCH, STEPS, WARM_UP = 4, 4, 128, 64, 12, 2000, 100


def tf_idf_accuracy(train: pd.DataFrame, test: pd.DataFrame, characters: bool) -> float:
    """Logistic regression, with its penalty chosen by cross-validation on train."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    grams = TfidfVectorizer(
        analyzer="char" if characters else "word",
        ngram_range=(1, 2 + characters),
        sublinear_tf=True,
    )
    search = GridSearchCV(LogisticRegression(solver="liblinear"), {"C": [1, 4, 16, 64]})
    model = make_pipeline(grams, search).fit(train["text"], train["label"])
    return float(model.score(test["text"], test["label"]))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        self.into, self.out = (nn.Linear(WIDTH, n * WIDTH, bias=False) for n in (3, 1))
        up, down = nn.Linear(WIDTH, 4 * WIDTH, bias=False), nn.Linear(4 * WIDTH, WIDTH, bias=False)
        self.dense = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), up, nn.GELU(), down)
        for linear, scale in ((self.into, 1), (up, 1), (self.out, 2 * LAYERS), (down, 2 * LAYERS)):
            nn.init.normal_(linear.weight, std=0.02 / math.sqrt(scale))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            self.into(self.norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.dense(x)


class Gpt(nn.Module):
    def __init__(self, characters: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(characters, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        layers = (Layer() for _ in range(LAYERS))
        self.body = nn.Sequential(*layers, nn.LayerNorm(WIDTH, bias=False))

    def forward(self, windows: Tensor) -> Tensor:
        """The loss of each character after a window's first."""
        hidden = self.body(functional.embedding(windows[:, :-1], self.tokens) + self.places)
        scores = (hidden @ self.tokens.T).flatten(0, 1)
        losses = functional.cross_entropy(scores, windows[:, 1:].flatten(), reduction="none")
        return losses.view(len(windows), -1)


def plain_loop(train: str, test: str) -> float:
    """Nats a character on ``test``, each after a quarter of a window or more, as for rung."""
    torch.manual_seed(0)
    letters, codes = np.unique(list(train + test), return_inverse=True)
    known, new = torch.from_numpy(codes).split([len(train), len(test)])
    network = Gpt(len(letters))
    groups = [
        {"params": [p for p in network.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, 0.1), (1, 0.0))
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    windows = known.unfold(0, CONTEXT + 1, 1)
    for step in range(STEPS):
        falling = 0.55 + 0.45 * math.cos(math.pi * (step - WARM_UP) / (STEPS - WARM_UP))
        for group in optimiser.param_groups:
            group["lr"] = 1e-3 * ((step + 1) / WARM_UP if step < WARM_UP else falling)
        network(windows[torch.randint(len(windows), (BATCH,))]).mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    stride = 3 * CONTEXT // 4
    with torch.no_grad():
        parts = new.unfold(0, CONTEXT + 1, stride).split(64)
        return float(torch.cat([network(part)[:, -stride:] for part in parts]).mean())


if __name__ == "__main__":
    print(plain_loop(*(Path(name).read_text() for name in sys.argv[1:])))
