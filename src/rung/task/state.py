"""What a run stores of a fitted task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import torch
from pydantic import TypeAdapter

C = TypeVar("C")


@dataclass(frozen=True, eq=False)
class State:
    """A fitted task as JSON data, and any weights that all its networks share.

    The input, the target and the model each have their own keys of ``data``. ``initial`` are
    pretrained weights that training starts from, and that prediction does not need.
    """

    data: Mapping[str, Any] = field(default_factory=dict)
    tensors: Mapping[str, torch.Tensor] = field(default_factory=dict)
    initial: Mapping[str, torch.Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Any, tensors: Mapping[str, torch.Tensor] | None = None) -> Self:
        """The state that has the fields of the dataclass ``config`` as its keys."""
        return cls(TypeAdapter(type(config)).dump_python(config, mode="json"), tensors or {})

    def config(self, kind: type[C]) -> C:
        """The dataclass ``kind``, from the keys that it has as fields."""
        return TypeAdapter(kind).validate_python(self.data)

    def __or__(self, other: "State") -> "State":
        return State(
            {**self.data, **other.data},
            {**self.tensors, **other.tensors},
            {**self.initial, **other.initial},
        )
