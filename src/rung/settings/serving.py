"""Where a server listens, and how much it takes."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from rung.settings.recipe import Amount, Count, Frozen, Names, Positive

TOKEN = "RUNG_TOKEN"


class Serving(Frozen):
    """The options of ``rung serve``. Each limit is for one request, with all of its inputs."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    allow_host: Names = ()
    allow_anonymous: bool = False
    log: Path | None = None
    split: Annotated[float, Field(gt=0, lt=1)] | None = None
    max_body_mb: Positive = 32
    max_inputs: Count = 1_000
    max_explained: Count = 100
    max_pixels: Count = 50_000_000
    max_seconds: Positive = 600
    max_characters: Count = 200_000
    max_batch: Count = 64
    grace: Amount = 30


class Extras(Frozen):
    """What a request may ask for beside its predictions, as the flags of ``predict`` do."""

    coverage: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="Add sets or intervals that hold the truth this often.",
    )
    explain: bool = Field(
        default=False,
        description="Add the columns, words or regions that moved each prediction most.",
    )
    effects: bool = Field(
        default=False, description="As explain, and add the effect of every column or part."
    )
    embed: bool = Field(default=False, description="Add the embedding of each image, text or clip.")

    @property
    def explained(self) -> bool:
        return self.explain or self.effects
