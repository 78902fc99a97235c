"""Settings that name a folder."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator


def _absolute(value: Any) -> Any:
    """A run is resumed and improved from any working folder. A ``Run`` stands for its own."""
    value = getattr(value, "path", value)
    named = isinstance(value, str | Path) and value != ""
    return str(Path(value).expanduser().resolve()) if named else value


Folder = Annotated[str, BeforeValidator(_absolute)]
