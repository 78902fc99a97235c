"""From any sequence to any other."""

from rung.tasks.text.translate.task import TranslateTask

__all__ = ["TranslateTask"]
