"""Where predictions go: a table, a format of the task's own field, and pictures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.data import writing
from rung.data.images.saving import files_for, save_images
from rung.errors import RungError
from rung.task import Answers, Drawing, Examples, Task, Writing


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
                f"--pictures is for boxes, masks and points, not for the task {self.task.name}."
            )
        if self.pictures is not None and self.pictures.is_file():
            raise RungError(f"--pictures takes a folder, and {self.pictures} is a file.")

    def deliver(
        self, table: pd.DataFrame, examples: Examples, rows: np.ndarray, values: np.ndarray
    ) -> None:
        """``values`` are the predictions for ``rows``, the examples that could be read."""
        task, answers, out = self.task, self.answers, self.out
        if out and isinstance(answers, Writing) and out.suffix.lower() in answers.suffixes:
            answers.write(out, examples, rows, values)
        elif out:
            writing.write_table(table, out)
        if self.pictures and isinstance(task, Drawing):
            drawn = (task.drawn(examples, *pair, None) for pair in zip(rows, values, strict=True))
            save_images(drawn, files_for(examples.ids[rows], self.pictures, ".jpg"))
