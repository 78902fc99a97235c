"""Photos cut down to what a run of ``detect`` finds in them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rung.core.errors import RungError
from rung.data.images import Listing, open_image
from rung.data.images.medium import Picture
from rung.data.media.listing import Absent
from rung.metrics.detection import areas
from rung.run import folder
from rung.settings import Settings
from rung.settings.parsing import validate_settings
from rung.task import predict_ensemble
from rung.tasks.vision import reading
from rung.tasks.vision.detect.task import TASK
from rung.training.devices import resolve_device

_LARGEST_CROP = 320


def crop_faces(
    files: Listing, settings: Settings, every: bool = False
) -> tuple[Listing, list[Any]]:
    """The largest object of each photo, or ``every`` one in a row of its own, and their boxes.

    A photo with none keeps its row, and says so.
    """
    stored = folder.read(Path(str(settings.detector)).expanduser())
    if stored.manifest.task != TASK.name:
        raise RungError(
            f"--detector takes a run of detect, and {stored.path} is of {stored.manifest.task}."
        )
    config = validate_settings(dict(stored.manifest.settings) | {"max_pixels": settings.max_pixels})
    task: Any = TASK.restore(stored.state, config, None)
    answers = task.target.decided(stored.manifest.decision)
    examples = reading.decode_unlabelled(files, task.model.form, config)
    readable = np.delete(np.arange(len(files)), list(examples.errors))
    device = resolve_device(settings.device)
    seen = dict(
        zip(
            readable.tolist(),
            predict_ensemble(task, stored.model(task), examples, readable, device),
            strict=True,
        )
    )
    rows, pictures, boxes = list[int](), list[Picture](), list[Any]()
    for row, name in enumerate(files.ids):
        sure = seen[row]["boxes"][: answers.sure(seen[row])] if row in seen else []
        sure = sorted(sure) if every else sorted(sure, key=lambda box: areas(box)[0])[-1:]
        image = (
            open_image(files.items[row], settings, tones=task.model.form.tones) if sure else None
        )
        for box in sure or [None]:
            if image is None:
                crop: Any = Absent(
                    examples.errors.get(row, f"{stored.path} finds nothing in {name}.")
                )
            else:
                crop = image.crop((*np.floor(box[:2]), *np.ceil(box[2:])))
                crop.thumbnail((_LARGEST_CROP, _LARGEST_CROP))
            rows.append(row)
            pictures.append(crop)
            boxes.append(box)
    return replace(files, ids=files.ids[rows], part=files.part[rows], items=pictures), boxes
