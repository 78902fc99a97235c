"""The kinds of value that a request may hold: how each is checked, and how it is described.

What leaves here is a list of rows, texts, arrays or bytes. A task reads no such list as a path.
"""

from collections.abc import Callable

from rung.data.input_spec import InputSpec
from rung.serving.kinds.base import Kind
from rung.serving.kinds.files import Files, Images, Sounds
from rung.serving.kinds.values import Rows, Tensors, Texts
from rung.settings.serving import Serving

__all__ = ["Files", "Kind", "kind_of"]

_KINDS: dict[str, Callable[[InputSpec, Serving], Kind]] = {
    "row": Rows,
    "text": Texts,
    "tensor": Tensors,
    "image": Images,
    "sound": Sounds,
}


def kind_of(input_spec: InputSpec, limits: Serving | None = None) -> Kind:
    """The parser of the inputs that ``input_spec`` describes."""
    return _KINDS[input_spec.kind](input_spec, limits or Serving())
