"""Classes or numbers from whole graphs, such as molecules, by passing messages along their edges.

A cell lists a graph's edges, as in ``a-b b-c c-a``. In each round a node reads the sum of its
neighbours' states (Gilmer et al., 2017, "Neural Message Passing for Quantum Chemistry").
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rung.core.graphs import BATCH, Axis, GraphInput
from rung.nets.dense import per_layer
from rung.nets.parts import activation, initialise
from rung.settings import Recipe
from rung.tasks.custom_input import CustomInput

MAX_NODES = 200
NODES = Axis("nodes", most=MAX_NODES)
EIGENVALUES = 16


class MessagePassing(nn.Module):
    """A round for each width in ``hidden``, and a linear head on the mean of the nodes."""

    def __init__(self, recipe: Recipe, outputs: int) -> None:
        super().__init__()
        widths = (1, *recipe.hidden)
        self.rounds = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * before, after), activation(recipe), nn.Dropout(share))
            for (before, after), share in zip(
                pairwise(widths), per_layer(recipe, "dropout"), strict=True
            )
        )
        self.head = nn.Linear(widths[-1] + 1, outputs)
        initialise(self, recipe.init)

    def forward(self, links: Tensor) -> Tensor:  # [n, nodes, nodes]
        state = present = links.amax(2, keepdim=True)  # [n, nodes, 1], and 0 for padding
        for layer in self.rounds:
            state = layer(torch.cat([state, links @ state / 3], 2)) * present
        count = present.sum(1).clamp(min=1)
        return self.head(torch.cat([state.sum(1) / count, count.log()], 1))


class GraphTask(CustomInput):
    name = "graph"
    defaults = {"hidden": (32, 32, 32), "learning_rate": 0.01, "weight_decay": 0.01}  # noqa: RUF012
    idle = ("norm",)
    input = GraphInput("links", (BATCH, NODES, NODES), lambda shape: torch.rand(shape).round())
    encoding = "Number the nodes. `links` is 1 for each edge, both ways, and on the diagonal."

    @staticmethod
    def encode(text: str) -> np.ndarray:
        edges = [word.split("-") for word in text.split()]
        if not edges or any(len(edge) > 2 or "" in edge for edge in edges):
            raise ValueError("a graph is a list of edges and lone nodes, as in 'a-b b-c d'")
        names = dict.fromkeys(name for edge in edges for name in edge)
        if len(names) > MAX_NODES:
            raise ValueError(f"it has {len(names):,} nodes, and the most is {MAX_NODES}")
        places = {name: place for place, name in enumerate(names)}
        links = np.eye(len(names))
        for edge in edges:
            first, last = places[edge[0]], places[edge[-1]]
            links[first, last] = links[last, first] = 1
        return links

    @staticmethod
    def describe(array: np.ndarray) -> dict[str, float]:
        degrees = array.sum(1) - 1
        return {"nodes": len(array), "edges": degrees.sum() / 2, "most neighbours": degrees.max()}

    @staticmethod
    def vector(array: np.ndarray) -> np.ndarray:
        """The largest eigenvalues, which do not depend on the order of the nodes."""
        largest = np.linalg.eigvalsh(array)[::-1][:EIGENVALUES]
        return np.pad(largest, (0, EIGENVALUES - len(largest)))

    def network(self, recipe: Recipe) -> nn.Module:
        return MessagePassing(recipe, self.answers.outputs)
