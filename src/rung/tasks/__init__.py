"""The table of tasks. The first that recognises the data takes it."""

from typing import Any

from rung.errors import unknown
from rung.settings import Settings
from rung.task import Task
from rung.tasks.dataset import DatasetTask
from rung.tasks.image import ImageTask
from rung.tasks.table import TableTask

TASKS: dict[str, type[Task]] = {task.name: task for task in (DatasetTask, ImageTask, TableTask)}


def find_task(name: str) -> type[Task]:
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS[name]


def task_for(source: Any, settings: Settings) -> type[Task]:
    if settings.task:
        return find_task(settings.task)
    return next(task for task in TASKS.values() if task.recognises(source, settings))
