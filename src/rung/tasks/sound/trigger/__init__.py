"""Keyword spotting: finding one trigger word in a stream of sound."""

from rung.tasks.sound.trigger.task import TriggerTask

__all__ = ["TriggerTask"]
