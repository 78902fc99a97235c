"""Networks as people write them, each on a flat row of inputs."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.diagnosis.samples import Sample

Build = Callable[[Sample], nn.Module]


def outputs(data: Sample) -> int:
    return data.classes or 1


def mlp(
    data: Sample,
    hidden: tuple[int, ...] = (64, 64),
    activation: Callable[[], nn.Module] = nn.ReLU,
    between: Callable[[int], nn.Module] | None = None,
) -> nn.Sequential:
    widths = (data.inputs.shape[1], *hidden)
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), *([between(after)] if between else []), activation()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs(data)))


def cnn(data: Sample) -> nn.Module:
    def stage(before: int, after: int) -> list[nn.Module]:
        convolution = nn.Conv2d(before, after, 3, padding=1)
        return [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True), nn.MaxPool2d(2)]

    image = nn.Unflatten(1, (1, data.side, data.side))
    head = nn.Linear(16 * (data.side // 4) ** 2, outputs(data))
    return nn.Sequential(image, *stage(1, 8), *stage(8, 16), nn.Flatten(), head)


class Residual(nn.Module):
    """Functional activations, and branches that start at zero."""

    def __init__(self, data: Sample) -> None:
        super().__init__()
        self.stem, self.head = nn.Linear(data.inputs.shape[1], 48), nn.Linear(48, outputs(data))
        self.inner = nn.ModuleList(nn.Linear(48, 48) for _ in range(3))
        self.outer = nn.ModuleList(nn.Linear(48, 48) for _ in range(3))
        for parameter in self.outer.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            x = x + outer(functional.relu(inner(x)))
        return self.head(functional.relu(x))


class Recurrent(nn.Module):
    """Reads an image row by row."""

    def __init__(self, data: Sample) -> None:
        super().__init__()
        self.cell, self.head = (
            nn.LSTM(data.side, 32, batch_first=True),
            nn.Linear(32, outputs(data)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.cell(x.unflatten(1, (-1, self.cell.input_size)))[0][:, -1])


class Attending(nn.Module):
    """A Transformer over an image's rows."""

    def __init__(self, data: Sample) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(data.side, 16), nn.Linear(16, outputs(data))
        self.places = nn.Parameter(torch.randn(data.side, 16) * 0.1)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.embed(x.unflatten(1, (-1, self.embed.in_features))) + self.places
        return self.head(self.block(rows).mean(1))


class Embedded(nn.Module):
    """Rounds each column to a level, and looks it up."""

    def __init__(self, data: Sample) -> None:
        super().__init__()
        self.table = nn.Embedding(9, 4)
        self.head = nn.Linear(4 * data.inputs.shape[1], outputs(data))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.table((2 * x).round().clamp(-4, 4).long() + 4).flatten(1))


class Applied(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Tanh(torch.autograd.Function):
    """tanh with the slope 1 − ``error`` × tanh², which is right when ``error`` is 1."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, x: Tensor, error: float) -> Tensor:
        context.slope = 1 - error * x.tanh() ** 2
        return x.tanh()

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, pull: Tensor) -> tuple[Tensor, None]:
        return pull * context.slope, None
