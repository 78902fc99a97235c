"""What to forecast: how far ahead, for which series, and with what known in advance."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rung.settings.recipe import Frozen, Names, about, as_tuple

Seasons = Annotated[
    tuple[Annotated[int, Field(ge=2, le=100_000)], ...],
    BeforeValidator(as_tuple),
    Field(max_length=2),
]


class ForecastSettings(Frozen):
    """Forecasts"""

    horizon: Annotated[int, Field(ge=1, le=10_000)] | None = about(
        None, "Forecast so many periods of `time` ahead."
    )
    series: Names = about((), "A column that tells one series from another. Repeat it for several.")
    known: Names = about(
        (), "A column whose future values are known, such as a price. Repeat it for several."
    )
    seasons: Seasons | None = about(
        None, "One or two seasons, in periods, as `[24,168]`; `[]` is none. Inferred if unset."
    )
    missing_periods: Literal["auto", "unknown", "zero"] = about(
        "auto",
        "What a period with no row stands for. `auto` is `zero` for small counts that never "
        "include a zero, and otherwise `unknown`.",
    )
