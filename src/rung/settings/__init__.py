"""The one definition of every setting. Flags, TOML, validation and the reference come from it."""

from rung.settings.reading import Kind, Reading
from rung.settings.recipe import Recipe
from rung.settings.run import Settings

__all__ = ["Kind", "Reading", "Recipe", "Settings"]
