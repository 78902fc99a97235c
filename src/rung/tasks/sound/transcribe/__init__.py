"""Speech to text, by connectionist temporal classification."""

from rung.tasks.sound.transcribe.task import TranscribeTask

__all__ = ["TranscribeTask"]
