"""The hyperparameter search space: ranges on the scale that suits each, and lists of choices.

Rates and penalties are drawn on a log scale, and a momentum β by the log of 1 − β, since it
averages about 1/(1 − β) steps (Ng, Improving Deep Neural Networks).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from rung.core.errors import RungError, unknown
from rung.settings import Recipe, Settings
from rung.settings.parsing import format_setting, validate_settings

Scale = Literal["linear", "log", "momentum"]

SHAPE = ("width", "depth")
"""Not settings themselves: together they make ``hidden``."""

_READ_WITH_THE_DATA: tuple[str, ...] = ("model", "pretrained", "frozen", "image_size", "test_flips")
_READ_WITH_THE_DATA += ("increasing", "decreasing")
_MOMENTA = ("momentum", "beta2", "ema")
_LOGARITHMIC = {"learning_rate", "weight_decay", "l1", "l2", "epsilon", "clip_norm", "decay_rate"}
_LOGARITHMIC |= {"batch_size", "width", "epochs", "input_noise", "weight_noise", "adversarial"}
_LOGARITHMIC |= {"trees", "tree_rate", "leaves", "leaf_size"}
_MULTIPLES = {"width": 16, "batch_size": 8}
_LIMITS = {"width": (1, 16384), "depth": (0, 64)}


@dataclass(frozen=True)
class Range:
    """A numeric hyperparameter's range. ``whole`` allows only integers."""

    name: str
    low: float
    high: float
    scale: Scale
    whole: bool = False

    def _warp(self, value: float) -> float:
        if self.scale == "linear":
            return value
        return math.log(value) if self.scale == "log" else -math.log(1 - value)

    @property
    def _ends(self) -> tuple[float, float]:
        """A whole number at either end gets as wide a share as its neighbours."""
        rim = 0.499 * self.whole
        return self._warp(self.low - rim), self._warp(self.high + rim)

    def place(self, value: float) -> float:
        """How far along the scale ``value`` lies, from 0 to 1."""
        start, end = self._ends
        return (self._warp(self.nearest(value)) - start) / (end - start)

    def at(self, place: float) -> float:
        """The value there, rounded to what a person would write."""
        start, end = self._ends
        warped = start + min(max(place, 0.0), 1.0) * (end - start)
        largest = 1 - self.low if self.scale == "momentum" else self.high
        digits = 2 + max(math.floor(math.log10(largest / (self.high - self.low)) + 0.5), 0)
        if self.scale == "momentum":
            return self.nearest(round(1 - float(f"{math.exp(-warped):.{digits}g}"), 12))
        value = math.exp(warped) if self.scale == "log" else warped
        if not self.whole:
            return self.nearest(float(f"{value:.{digits}g}"))
        step = _MULTIPLES.get(self.name, 1)
        step = step if min(value, self.high - self.low) >= 2 * step else 1
        return self.nearest(step * round(value / step))

    def nearest(self, value: float | None) -> float:
        inside = min(max(value or 0, self.low), self.high)
        return round(inside) if self.whole else inside

    @property
    def written(self) -> Any:
        """As in a user's TOML."""
        return {"low": self.low, "high": self.high, "scale": self.scale}

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Choices:
    """A categorical hyperparameter's values."""

    name: str
    values: tuple[Any, ...]

    def place(self, value: Any) -> float:
        return (self.values.index(self.nearest(value)) + 0.5) / len(self.values)

    def at(self, place: float) -> Any:
        return self.values[min(max(int(place * len(self.values)), 0), len(self.values) - 1)]

    def nearest(self, value: Any) -> Any:
        if value in self.values:
            return value
        if all(isinstance(choice, int | float) for choice in (value, *self.values)):
            return min(self.values, key=lambda choice: abs(choice - value))
        return self.values[0]

    @property
    def written(self) -> Any:
        return list(self.values)

    def __str__(self) -> str:
        return " or ".join(map(format_setting, self.values))


Dimension = Range | Choices


def usual_scale(name: str) -> Scale:
    """The scale on which a hyperparameter is drawn by default."""
    return "momentum" if name in _MOMENTA else "log" if name in _LOGARITHMIC else "linear"


def parse_space(table: Any, settings: Settings) -> tuple[Dimension, ...]:
    """Parse the user's space. It needs no data, so a slip is refused before any file is read."""
    if not isinstance(table, Mapping):
        raise RungError("The space is a table, with lines such as: width = {low = 32, high = 512}")
    fixed = settings.fixed()
    for name in table:
        if (
            name in _READ_WITH_THE_DATA
            or name in Settings.model_fields.keys() - Recipe.model_fields
        ):
            raise RungError(
                f"{name} holds for a whole search. Take it out of the space, and set it."
            )
        if name not in (*SHAPE, *Recipe.model_fields):
            raise unknown("setting to search called", str(name), (*SHAPE, *Recipe.model_fields))
        if name in fixed:
            raise RungError(f"{name} is both set and in the space. Leave out one of the two.")
        for other in ("hidden", "channels") if name in SHAPE else ():
            if other in fixed or other in table:
                raise RungError(f"{other} settles the {name}. Leave out one of the two.")
    if (layered := per_layer_settings(fixed)) and table.keys() & {"depth", "hidden"}:
        raise RungError(
            f"{layered[0]} has a value for each layer, so the depth cannot be searched."
        )
    return tuple(
        _range(name, entry) if isinstance(entry, Mapping) else _choices(name, entry)
        for name, entry in table.items()
    )


def per_layer_settings(values: Mapping[str, Any]) -> list[str]:
    """The names among ``values`` that have a number for each layer."""
    return [name for name in ("dropout", "l1", "l2") if isinstance(values.get(name), list)]


def _validate(name: str, value: Any) -> Any:
    """``value`` as the setting holds it."""
    if name in SHAPE:
        least, most = _LIMITS[name]
        if type(value) is not int or not least <= value <= most:
            raise RungError(
                f"In the space, {name} is a whole number from {least} to {most}, not {value!r}."
            )
        return value
    if value is None:
        raise RungError(f"In the space, {name} cannot be None.")
    try:
        return validate_settings({name: value}).given()[name]
    except RungError as error:
        raise RungError(str(error).replace("The setting", "In the space,", 1)) from None


def _choices(name: str, entry: Any) -> Choices:
    values: list[Any] = []
    for choice in entry if isinstance(entry, list | tuple) else [entry]:
        if per_layer_settings({name: (value := _validate(name, choice))}):
            raise RungError(f"In the space, each choice of {name} is one number for all layers.")
        if value not in values:
            values.append(value)
    if not values:
        raise RungError(f"In the space, {name} has no choices. Give at least one.")
    return Choices(name, tuple(values))


def _range(name: str, entry: Mapping[str, Any]) -> Range:
    if not {"low", "high"} <= entry.keys() <= {"low", "high", "scale"}:
        raise RungError(
            f"In the space, a range has low, high and perhaps scale, and that of {name} has "
            f"{', '.join(map(str, entry)) or 'nothing'}. Write it as {{low = 1, high = 10}}."
        )
    low, high = (_validate(name, entry[end]) for end in ("low", "high"))
    if type(low) not in (int, float):
        hint = ", or give a range of width" if name in ("hidden", "channels") else ""
        raise RungError(f"In the space, {name} is no single number. List its choices in []{hint}.")
    if low >= high:
        raise RungError(f"In the space, the low of {name} must be below its high, {high:g}.")
    if (scale := entry.get("scale", usual_scale(name))) not in get_args(Scale):
        raise unknown("scale", str(scale), get_args(Scale))
    if name == "batch_size" and low == 0:
        raise RungError("In the space, a range of batch_size starts at 1 or more.")
    if scale == "log" and low == 0:
        raise RungError(
            f"In the space, {name} is drawn on a log scale, which cannot start at 0. Give a small "
            f'low, such as {high / 1000:.1g}, or scale = "linear".'
        )
    if scale == "momentum" and high >= 1:
        raise RungError(f"In the space, the scale momentum ends below 1, and {name} at {high:g}.")
    return Range(name, low, high, scale, whole=type(low) is int)
