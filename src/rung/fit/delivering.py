"""Where predictions and samples go: a table, a format of the task's own field, and pictures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung import files
from rung.data import writing
from rung.data.images.saving import files_for, save_images, sheet
from rung.errors import RungError
from rung.task import Answers, Drawing, Examples, Samples, Task, Writing

_SHEET_SIDE = 1024


@dataclass(frozen=True)
class Delivery:
    task: Task
    answers: Answers
    out: Path | None
    pictures: Path | None

    @property
    def _suffixes(self) -> tuple[str, ...]:
        return self.answers.suffixes if isinstance(self.answers, Writing) else ()

    def check(self, source: Any) -> None:
        if self.out is not None:
            writing.check_destination(self.out, source, self._suffixes)
        if self.pictures is not None and not isinstance(self.task, Drawing):
            raise RungError(
                "--pictures is for boxes, masks, points and reconstructed images. This run of the "
                f"task {self.task.name} has none."
            )
        if self.pictures is not None and self.pictures.is_file():
            raise RungError(f"--pictures takes a folder, and {self.pictures} is a file.")

    @contextmanager
    def opened(self) -> Iterator[Callable[[pd.DataFrame, Examples, np.ndarray, np.ndarray], None]]:
        """Gives a function to call with each part."""
        out = self.out
        plain = out is not None and out.suffix.lower() not in self._suffixes
        with writing.table_writer(out) if out and plain else nullcontext() as write:
            yield partial(self._deliver, write)

    def _deliver(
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
        elif out and isinstance(answers, Writing):
            answers.write(out, examples, rows, values)
        if self.pictures and isinstance(task, Drawing):
            drawn = (task.drawn(examples, *pair, None) for pair in zip(rows, values, strict=True))
            save_images(drawn, files_for(examples.ids[rows], self.pictures, ".jpg"))


def as_text(texts: list[str]) -> str:
    return ("\n\n" if any("\n" in one for one in texts) else "\n").join(texts) + "\n"


def write_samples(samples: Samples, out: Path) -> None:
    """Rows as a table, and texts as they are. Images go on one sheet, or one by one in a folder."""
    from PIL import Image

    if isinstance(samples, pd.DataFrame):
        writing.write_table(samples, out)
    elif isinstance(samples, list):
        files.write(out, as_text(samples))
    elif out.suffix.lower() == ".png":
        save_images([sheet(samples, _SHEET_SIDE)], [out])
    elif out.is_dir() or not (out.suffix or out.exists()):
        names = (f"{number:0{len(str(len(samples) - 1))}}.png" for number in range(len(samples)))
        save_images(map(Image.fromarray, samples), [out / name for name in names])
    else:
        raise RungError(f"Cannot write images to {out}: end its name with .png, or give a folder.")
