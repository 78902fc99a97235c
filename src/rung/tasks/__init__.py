"""The table of tasks, by the names that ``--task`` takes. Without one, ``infer`` chooses."""

from dataclasses import replace
from typing import Any

from rung.core.errors import unknown
from rung.settings import Settings
from rung.task import Raw, Sources, Task, settings_checks
from rung.tasks.dataset import DatasetTask
from rung.tasks.generative import GenerativeTask
from rung.tasks.image import ImageTask
from rung.tasks.infer import infer_and_read, infer_task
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

_CLASSES: tuple[type[Task], ...] = (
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
TASKS = {task.name: task for task in _CLASSES}

AT_PREDICTION: dict[str, tuple[str, ...]] = {
    TableTask.name: settings_checks.LARGE,
    TranslateTask.name: settings_checks.DECODING,
    TranscribeTask.name: ("beam_width",),
    DetectTask.name: settings_checks.SUPPRESSION,
    FacesTask.name: ("detector",),
}
"""The settings of its own that a task's trained run may still be given."""


def find_task(name: str) -> type[Task]:
    """The task of this name."""
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS[name]


def task_for(source: Any, settings: Settings) -> type[Task]:
    """The task that the settings name, or else the one that a look at the source suggests."""
    return find_task(settings.task) if settings.task else infer_task(source, settings)


def read(sources: Sources, settings: Settings) -> tuple[type[Task], Raw]:
    """Read the data with the task that the settings name, or else with the one that it suits."""
    if settings.task:
        task = find_task(settings.task)
        raw = task.read(sources, settings)
    else:
        task, raw = infer_and_read(sources, settings)
    return task, replace(raw, prior=sources.prior)
