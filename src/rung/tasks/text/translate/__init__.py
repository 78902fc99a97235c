"""Sequence to sequence (seq2seq): translation, and any other map from text to text."""

from rung.tasks.text.translate.task import TranslateTask

__all__ = ["TranslateTask"]
