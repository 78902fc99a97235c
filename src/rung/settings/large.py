"""How much of a table is kept in memory."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from rung.settings.recipe import Count, Frozen, about

_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*([kmgt])(i?)b?\s*", re.IGNORECASE)


def size_in_bytes(text: str) -> int:
    """The bytes in a size such as ``2GB`` or ``2GiB``; 0 if that is no size."""
    if not (match := _SIZE.fullmatch(text)):
        return 0
    base = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1))


def _size(value: Any) -> Any:
    if not (isinstance(value, str) and size_in_bytes(value)):
        raise ValueError("give a size with its unit, such as 500MB or 2GiB")
    return value


class Large(Frozen):
    """Large tables"""

    memory: Annotated[str, BeforeValidator(_size)] | None = about(
        None, "The memory to stay within, as 2GiB; the machine's or the container's by default."
    )
    max_rows: Count | None = about(
        None, "A longer table is sampled for training and scoring. `memory` sets it."
    )
