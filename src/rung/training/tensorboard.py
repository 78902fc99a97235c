"""Loss curves as TensorBoard event files."""

from pathlib import Path

from rung.core import files
from rung.core.errors import missing_extra
from rung.core.records import Epoch


class TensorBoardWriter:
    """Writes loss curves for TensorBoard under ``folder``, or does nothing where that is None.

    TensorBoard hides the points after ``updates`` that a killed run left there.
    """

    def __init__(self, folder: Path | None, updates: int = 0) -> None:
        self.writer, self.folder = None, folder or Path()
        if folder is None:
            return
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise missing_extra("Writing TensorBoard event files", "tensorboard") from error
        with files.writing(folder):
            self.writer = SummaryWriter(str(folder), purge_step=updates + 1)

    def add(self, point: Epoch, updates: int) -> None:
        if self.writer is None:
            return
        values = {
            "loss/train": point.train_loss,
            "loss/dev": point.dev_loss,
            "learning_rate": point.learning_rate,
            "epoch": point.epoch,
        }
        with files.writing(self.folder):
            for tag, value in values.items():
                if value is not None:
                    self.writer.add_scalar(tag, value, updates)
            self.writer.flush()

    def close(self) -> None:
        if self.writer is not None:
            with files.writing(self.folder):
                self.writer.close()
