"""Recurrent networks: the plain cell, the one-gate unit, GRU (Cho et al., 2014) and LSTM
(Hochreiter and Schmidhuber, 1997), stacked and in one or both directions."""

from typing import Any

import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.nets.dense import per_layer
from rung.nets.text.dropout import Dropout
from rung.settings import Recipe

CELLS = ("rnn", "one-gate", "gru", "lstm")


class OneGate(nn.Module):
    """A recurrent cell with only an update gate.

    c ← Γ·tanh(W[c, x] + b) + (1 − Γ)·c, where the gate Γ is σ(U[c, x] + d).
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 2 * width)
        self.from_state = nn.Linear(width, 2 * width, bias=False)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        memory, outputs = state[0], []
        for given in self.from_input(x).unbind(1):
            candidate, gate = (given + self.from_state(memory)).chunk(2, dim=1)
            memory = memory + torch.sigmoid(gate) * (torch.tanh(candidate) - memory)
            outputs.append(memory)
        return torch.stack(outputs, 1), memory[None]


class Cell(nn.Module):
    """One recurrent layer in one direction.

    Its state is ``[n, state_width]``, and begins with its output.

    Gradients flow back through at most ``truncate`` steps.
    """

    def __init__(self, kind: str, inputs: int, width: int, truncate: int | None = None) -> None:
        super().__init__()
        self.width, self.truncate, self.paired = width, truncate, kind == "lstm"
        self.state_width = 2 * width if self.paired else width
        fused = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}.get(kind)
        self.unit: Any = fused(inputs, width, batch_first=True) if fused else OneGate(inputs, width)
        if self.paired:  # An open forget gate lets early gradients reach far (Gers et al., 2000).
            nn.init.ones_(self.unit.get_parameter("bias_ih_l0")[width : 2 * width])

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = x.new_zeros(x.shape[0], self.state_width)
        outputs = []
        for place, piece in enumerate(x.split(self.truncate or x.shape[1], dim=1)):
            output, state = self._run(piece, state.detach() if place else state)
            outputs.append(output)
        return torch.cat(outputs, 1) if outputs[1:] else outputs[0], state

    def _run(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = state[None].to(x.dtype)
        if not self.paired:
            output, state = self.unit(x, state.contiguous())
            return output, state[0]
        output, pair = self.unit(x, tuple(half.contiguous() for half in state.chunk(2, dim=2)))
        return output, torch.cat(pair, dim=2)[0]


def reverse_sequences(x: Tensor, mask: Tensor) -> Tensor:
    """Reverse each sequence, with its padding still after it."""
    places = torch.arange(x.shape[1], device=x.device)
    order = torch.where(mask, mask.sum(1, keepdim=True) - 1 - places, places)
    if x.requires_grad and not x.is_cpu:
        return _Reversal.apply(x, order[..., None].expand_as(x))
    return x[torch.arange(x.shape[0], device=x.device)[:, None], order]


class _Reversal(torch.autograd.Function):
    """Reverses sequences within their padding.

    A reversal undoes itself, so its gradient is one gather. A GPU would sort the indices.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, order: Tensor) -> Tensor:
        context.save_for_backward(order)
        return x.gather(1, order)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.gather(1, *context.saved_tensors), None


class Recurrent(nn.Module):
    """A stacked RNN: a layer of ``kind`` for each of ``recipe.hidden``, each with dropout."""

    def __init__(self, kind: str, inputs: int, recipe: Recipe, both_ways: bool) -> None:
        super().__init__()
        if not recipe.hidden:
            raise RungError(f"The model {kind!r} needs a layer, such as --set hidden=[128].")
        self.directions = 2 if both_ways else 1
        widths = [inputs, *(self.directions * width for width in recipe.hidden)]
        self.width = widths[-1]
        self.forwards, self.backwards = (
            nn.ModuleList(
                Cell(kind, before, width, recipe.truncate)
                for before, width in zip(widths, recipe.hidden, strict=False)
                if wanted
            )
            for wanted in (True, both_ways)
        )
        self.dropouts = nn.ModuleList(map(Dropout, per_layer(recipe, "dropout")))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for layer, dropout in enumerate(self.dropouts):
            outputs = [self.forwards[layer](x)[0]]
            if self.backwards:
                behind, _ = self.backwards[layer](reverse_sequences(x, mask))
                outputs.append(reverse_sequences(behind, mask))
            x = dropout(torch.cat(outputs, dim=2))
        return x

    def empty_states(self, like: Tensor) -> list[Tensor]:
        """The initial states, with a row for each of ``like``."""
        cells: Any = self.forwards
        return [like.new_zeros(like.shape[0], cell.state_width) for cell in cells]

    def forward_from(self, x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Run the forward cells on from ``states``, which may be empty at the start."""
        after = []
        for layer, (cell, dropout) in enumerate(zip(self.forwards, self.dropouts, strict=True)):
            x, state = cell(x, states[layer] if states else None)
            x = dropout(x)
            after.append(state)
        return x, after

    def last(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """What each direction gives once it has read the whole sequence."""
        ends = outputs[torch.arange(outputs.shape[0], device=outputs.device), mask.sum(1) - 1]
        half = self.width // self.directions
        return torch.cat([ends[:, :half], outputs[:, 0, half:]], dim=1)
