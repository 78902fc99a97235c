"""Where predictions and samples go: a table, a format of the task's own field, and pictures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.data import writers
from rung.data.images.saving import contact_sheet, files_for, save_images
from rung.data.outputs import Output
from rung.task import Examples, FittedTask, Samples, Target

PREDICTIONS, SAMPLES = "a file of predictions", "a file of samples"
_SHEET_SIDE = 1024


@dataclass(frozen=True)
class PredictionWriter:
    """Writes predictions to ``out`` a part at a time, and draws them into ``pictures``."""

    task: FittedTask
    answers: Target
    out: Output | None
    pictures: Output | None

    @property
    def _suffixes(self) -> tuple[str, ...]:
        return self.answers.suffixes

    def check(self, source: Any) -> None:
        """Refuse a destination that cannot be used, before anything is predicted."""
        if self.out is not None:
            writers.check_destination(self.out.path, source, self._suffixes)
            self.out.check()
        if self.pictures is not None and not self.task.extras.draw:
            raise RungError(
                "--pictures is for boxes, masks, points and reconstructed images. This run of the "
                f"task {self.task.name} has none."
            )
        if self.pictures is not None and self.pictures.path.is_file():
            raise RungError(f"--pictures takes a folder, and {self.pictures.path} is a file.")

    @contextmanager
    def opened(self) -> Iterator[Callable[[pd.DataFrame, Examples, np.ndarray, np.ndarray], None]]:
        """Open the output, and give a function to call with each part."""
        out = self.out
        if out is None or out.path.suffix.lower() in self._suffixes:
            yield partial(self._write_part, None)
            return
        with out.replacing() as path, writers.table_writer(path) as write:
            yield partial(self._write_part, write)

    def _write_part(
        self,
        write: Callable[[pd.DataFrame], None] | None,
        table: pd.DataFrame,
        examples: Examples,
        rows: np.ndarray,
        values: np.ndarray,
    ) -> None:
        """``values`` are the predictions for ``rows``, the examples that could be read."""
        task, answers, out = self.task, self.answers, self.out
        if write:
            write(table)
        elif out:
            answers.write(out, examples, rows, values)
        if self.pictures and (draw := task.extras.draw):
            drawn = (draw(examples, *pair, None) for pair in zip(rows, values, strict=True))
            paths = files_for(examples.ids[rows], self.pictures.path, ".jpg")
            save_images(drawn, paths, self.pictures.overwrite)


def as_text(texts: list[str]) -> str:
    """The texts on a line each, or with blank lines between them if any has several lines."""
    return ("\n\n" if any("\n" in text for text in texts) else "\n").join(texts) + "\n"


def write_samples(samples: Samples, output: Output) -> None:
    """Write generated samples.

    Rows as a table, and texts as they are. Images go on one sheet, or one by one in a folder.
    """
    from PIL import Image

    out = output.path
    if isinstance(samples, pd.DataFrame):
        with output.replacing():
            writers.write_table(samples, out)
    elif isinstance(samples, list):
        output.write(as_text(samples))
    elif out.suffix.lower() == ".png":
        save_images([contact_sheet(samples, _SHEET_SIDE)], [out], output.overwrite)
    elif out.is_dir() or not (out.suffix or out.exists()):
        names = (f"{number:0{len(str(len(samples) - 1))}}.png" for number in range(len(samples)))
        save_images(map(Image.fromarray, samples), [out / name for name in names], output.overwrite)
    else:
        raise RungError(f"Cannot write images to {out}: end its name with .png, or give a folder.")
