"""The task ``dataset``: the user's own module on their torch ``Dataset`` of ``(input, target)``."""

from dataclasses import replace

import numpy as np
import pandas as pd
from torch import nn

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.splits import Split
from rung.inputs.dataset_items import Items, check_dataset, is_random, kind_of, scan
from rung.inputs.parts import given_in, places_in
from rung.inputs.tensor import NAMES, TensorInput
from rung.models import budgets
from rung.models.planner import Planner, Schedule
from rung.models.supervised import Supervised
from rung.nets.own import OwnNet
from rung.settings import Recipe, Settings
from rung.targets.labels import Targets, raw_examples
from rung.targets.loose_labels import label_frame, typed_labels
from rung.task import Examples, Plan, Raw, Sources, Task
from rung.task import settings_checks as groups
from rung.training.jobs import TrainContext

_AUGMENTED = Finding(
    "input",
    "note",
    NAMES[0],
    "The dataset changes its items at random, so what is held out of it is scored as changed.",
    "Give plain datasets as dev= and test=.",
)


def read_datasets(sources: Sources, settings: Settings) -> Raw[Items]:
    """Go through the Datasets once, for their labels and their duplicates."""
    if sources.module is None:
        raise RungError("A Dataset needs your own module: rung.train(dataset, model=module)")
    parts = [(NAMES[code], check_dataset(source, NAMES[code])) for code, source in sources.parts()]
    items = Items(parts, kind_of(parts[0][1], parts[0][0]))
    targets, digests = zip(*(scan(data, name, items.kind) for name, data in parts), strict=True)
    frame = label_frame(targets[0], stem="target")
    names, settings = list(frame), _infer_types(frame, settings)
    tables = [
        typed_labels(label_frame(labels, names), name, names, settings)
        for labels, (name, _) in zip(targets, parts, strict=True)
    ]
    sizes = [table.rows for table in tables]
    raw = raw_examples(items, tables, names, given_in(sources, sizes), settings, places_in(sizes))
    notes = (*raw.notes, _AUGMENTED) if is_random(items) else raw.notes
    inferred = {"type": settings.type, "positive": settings.positive}
    return replace(raw, digests=np.concatenate(digests), notes=notes, inferred=inferred)


def _infer_types(frame: pd.DataFrame, settings: Settings) -> Settings:
    """The settings with each target's type and positive class filled in.

    As in PyTorch, integers are classes and floats are numbers, and of 0 and 1, 1 is positive.
    """
    binary = {name: set(values.dropna().unique()) == {0, 1} for name, values in frame.items()}
    kinds = {
        name: "number" if values.dtype.kind == "f" and not binary[name] else "category"
        for name, values in frame.items()
    }
    settings = settings.changed(type=kinds | settings.type)
    if any(binary[name] and settings.type[str(name)] == "category" for name in binary):
        positive = str(frame.loc[:, [*binary.values()]].iloc[:, 0].max())
        return settings.changed(positive=settings.positive or positive)
    return settings


class OwnModule(Supervised[TensorInput]):
    """The user's module as it is."""

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        recipe = Recipe(**(budgets.own_defaults(len(split.train)) | self.settings.fixed()))
        schedule = Schedule(
            lambda shape, epochs: recipe, item_work=budgets.ITEM_WORK, scales_up=False
        )
        return Planner(self, examples, split, seconds, train_context).plan(schedule)

    def network(self, recipe: Recipe) -> nn.Module:
        return OwnNet(self.module, self.target.heads)


TASK = Task(
    "dataset",
    "your own Dataset",
    read_datasets,
    TensorInput,
    Targets,
    (OwnModule,),
    {*groups.CLASSES, *groups.PERTURBATIONS},
)
