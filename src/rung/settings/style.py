"""How a picture is repainted in the style of another."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from rung.settings.reading import Reading
from rung.settings.recipe import Count, Frozen, as_tuple

MIN_SIZE, MAX_SIZE = 64, 2048

Weight = Annotated[float, Field(ge=0, le=1_000_000)]


class Styling(Frozen):
    """The options of ``rung stylize``."""

    size: Annotated[int, Field(ge=MIN_SIZE, le=MAX_SIZE)] = 384
    steps: Annotated[int, Field(ge=1, le=100_000)] = 480
    style_weight: Weight = 1.0
    content_weight: Weight = 1.0
    smoothness: Weight = 1.0
    layer_weights: tuple[Weight, ...] | None = None
    model: str | None = None
    weights: str | None = None
    max_pixels: Count = Reading().max_pixels
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: str = "auto"

    @field_validator("layer_weights", mode="before")
    @classmethod
    def _split_list(cls, value: Any) -> Any:
        return value.strip("[]").split(",") if isinstance(value, str) else as_tuple(value)

    @field_validator("layer_weights")
    @classmethod
    def _not_all_zero(cls, value: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if value is not None and not any(value):
            raise ValueError("at least one should be above 0")
        return value
