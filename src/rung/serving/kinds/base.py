"""What every kind of input does alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rung.core.errors import RungError
from rung.data.input_spec import InputSpec
from rung.serving.refusals import json_name, over_limit
from rung.settings.serving import Serving


@dataclass(frozen=True)
class Kind(ABC):
    """The parser and JSON Schema of one kind of input, with the server's limits on it."""

    input_spec: InputSpec
    limits: Serving = field(default_factory=Serving)

    def parsed(self, items: Any) -> list[Any]:
        """A request's ``inputs``, as they are logged."""
        if not isinstance(items, list | tuple):
            raise RungError(f"The inputs are a list, even of one, and not {json_name(items)}.")
        return self._parse_items(items)

    def validate(self, items: Any) -> list[Any]:
        """Parse a request's ``inputs``, and refuse them if they pass a limit."""
        if isinstance(items, list) and len(items) > (most := self.limits.max_inputs):
            raise over_limit(f"The request has {len(items):,} inputs", most, "inputs", "max_inputs")
        self._check_sizes(inputs := self.parsed(items))
        return inputs

    @abstractmethod
    def _parse_items(self, items: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def _check_sizes(self, inputs: Sequence[Any]) -> None: ...

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of one input."""

    @abstractmethod
    def blank(self) -> Any:
        """Some input, to warm a model up with."""

    def source(self, inputs: Sequence[Any]) -> list[Any]:
        """Checked inputs as ``Task.examples`` takes them."""
        return list(inputs)

    def _check_characters(self, count: int) -> None:
        if count > (most := self.limits.max_characters):
            what = f"The texts have {count:,} characters"
            raise over_limit(what, most, "characters", "max_characters")
