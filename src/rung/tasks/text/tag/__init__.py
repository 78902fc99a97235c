"""A tag for each word: named entities and parts of speech."""

from rung.tasks.text.tag.task import TagTask

__all__ = ["TagTask"]
