"""The input of a generative model: images or a table's rows, as its visible units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import pydantic

from rung.core.records import Role, Shown
from rung.data.input_spec import InputSpec
from rung.settings import Settings
from rung.targets.likelihoods import Likelihoods
from rung.task import (
    Examples,
    Input,
    Raw,
    State,
)
from rung.tasks.generative.pixels import PixelFiles, Pixels
from rung.tasks.generative.rows import Rows, RowTables

_MEDIUM = pydantic.TypeAdapter[Pixels | Rows](
    Annotated[Pixels | Rows, pydantic.Field(discriminator="kind")]
)


@dataclass(frozen=True, eq=False)
class VisibleInput(Input):
    """Either ``medium``. The truth of an example is any label that it has, which no score reads."""

    medium: Pixels | Rows

    @classmethod
    def fit(
        cls,
        raw: Raw[PixelFiles | RowTables],
        examples: Examples,
        train: np.ndarray,
        target: Likelihoods,
        settings: Settings,
    ) -> tuple[Self, Examples]:
        medium, examples = raw.content.fit(train, settings)
        return cls(settings, medium), examples

    def read(
        self, source: Any, target: Likelihoods, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples, None]:
        return self.medium.examples(source, labelled, keep, self.settings), None

    def state(self) -> State:
        return State.of(self.medium)

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        return cls(settings, _MEDIUM.validate_python(state.data))

    def spec(self) -> InputSpec:
        return self.medium.input_spec()

    def roles(self) -> tuple[Role, ...]:
        return self.medium.roles()

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return self.medium.metadata(examples, rows)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return self.medium.embed(examples, rows)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return self.medium.preview(examples, rows)
