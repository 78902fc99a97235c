"""The table of tasks. The first that recognises the data takes it."""

from dataclasses import replace
from typing import Any

from rung.errors import unknown
from rung.settings import Settings
from rung.task import Handover, Raw, Sources, Task
from rung.tasks import settings_checks
from rung.tasks.dataset import DatasetTask
from rung.tasks.generative import GenerativeTask
from rung.tasks.image import ImageTask
from rung.tasks.sound.classify import AudioTask
from rung.tasks.sound.transcribe import TranscribeTask
from rung.tasks.sound.trigger import TriggerTask
from rung.tasks.table import TableTask
from rung.tasks.text.classify import TextTask
from rung.tasks.text.language import LanguageTask
from rung.tasks.text.tag import TagTask
from rung.tasks.text.translate import TranslateTask
from rung.tasks.vectors import VectorsTask
from rung.tasks.vision.detect import DetectTask
from rung.tasks.vision.faces import FacesTask
from rung.tasks.vision.keypoints import KeypointsTask
from rung.tasks.vision.segment import SegmentTask

_IN_ORDER: tuple[type[Task], ...] = (
    DatasetTask,
    GenerativeTask,
    VectorsTask,
    FacesTask,
    DetectTask,
    KeypointsTask,
    SegmentTask,
    ImageTask,
    TriggerTask,
    AudioTask,
    TranscribeTask,
    TranslateTask,
    TagTask,
    LanguageTask,
    TextTask,
    TableTask,
)
TASKS = {task.name: task for task in _IN_ORDER}

AT_PREDICTION: dict[str, tuple[str, ...]] = {
    TableTask.name: settings_checks.LARGE,
    TranslateTask.name: settings_checks.DECODING,
    TranscribeTask.name: ("beam_width",),
    DetectTask.name: settings_checks.SUPPRESSION,
    FacesTask.name: ("detector",),
}
"""The settings of its own that a task's trained run may still be given."""


def find_task(name: str) -> type[Task]:
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS[name]


def task_for(source: Any, settings: Settings) -> type[Task]:
    if settings.task:
        return find_task(settings.task)
    return next(task for task in TASKS.values() if task.recognises(source, settings))


def read(sources: Sources, settings: Settings) -> tuple[type[Task], Raw]:
    kind = task_for(sources.data, settings)
    try:
        raw = kind.read(sources, settings)
    except Handover as handover:
        kind = find_task(str(handover))
        raw = kind.read(sources, settings)
    return kind, replace(raw, prior=sources.prior)
