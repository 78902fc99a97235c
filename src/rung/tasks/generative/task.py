"""The task ``generative``: a model of the examples themselves, for samples and anomaly scores."""

import os
from pathlib import Path

from rung.data.images import IMAGES, holds_images
from rung.data.trees import is_tree
from rung.inputs import file_dataset
from rung.settings import Settings
from rung.targets.likelihoods import Likelihoods
from rung.task import (
    Raw,
    Sources,
    Task,
    settings_checks,
)
from rung.tasks.generative import models
from rung.tasks.generative.density import Density, ImageDensity
from rung.tasks.generative.input import VisibleInput
from rung.tasks.generative.pixels import Pixels
from rung.tasks.generative.rows import Rows


def read_examples(sources: Sources, settings: Settings) -> Raw:
    """Read the sources as images or as tables."""
    images = file_dataset.is_pair(IMAGES, sources.data, settings) or holds_images(
        sources.data, settings
    )
    images |= isinstance(sources.data, str | os.PathLike) and is_tree(Path(sources.data))
    models.check(settings, images)
    return (Pixels if images else Rows).read(sources, settings)


TASK = Task(
    "generative",
    "images or a table for a generative model",
    read_examples,
    VisibleInput,
    Likelihoods,
    (ImageDensity, Density),
    {*settings_checks.GENERATIVE, *models.OF_IMAGES, "target", "drop", "group", "time"},
)
