"""Language models of running text, of items such as names, and of tunes."""

from rung.tasks.text.language.task import LanguageTask

__all__ = ["LanguageTask"]
