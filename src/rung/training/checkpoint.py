"""Checkpoints: a job in training as one safetensors file, with JSON in its header.

Reading it executes no code.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from rung.core import files
from rung.core.errors import RungError
from rung.settings import Recipe
from rung.training.history import LossHistory
from rung.training.jobs import Job
from rung.training.loop import Learner
from rung.training.weights import by_part, storable, tensors_of

KEY = "rung.checkpoint.1"
DAMAGE = (OSError, KeyError, SafetensorError, ValidationError)
AFRESH = "or start afresh without --resume"


@dataclass(frozen=True)
class Header:
    """What a checkpoint holds besides tensors.

    ``recipe`` has the rate that was in use, and ``ledger`` is the loss history.
    """

    examples: int
    recipe: Recipe
    step: int
    total_steps: int
    steps_per_epoch: float
    average_mass: float
    scaler: dict[str, int | float]
    ledger: LossHistory
    micro_batches: int = 1
    deterministic: bool = True


HEADER = TypeAdapter(Header)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A checkpoint that has been read.

    ``parts`` holds the tensors of ``weights``, ``optimiser``, ``average`` and ``best``.
    """

    path: Path
    header: Header
    parts: dict[str, dict[str, Tensor]]

    def restore_weights(self, objective: nn.Module) -> None:
        """Load the saved weights into ``objective``, or refuse if its shapes have changed."""
        saved, current = _shapes(self.parts["weights"]), _shapes(tensors_of(objective))
        for name in current | saved:
            if current.get(name) != saved.get(name):
                raise RungError(
                    f"Cannot resume from {self.path}: the network has changed. {name!r} was "
                    f"{saved.get(name, 'absent')} and is now {current.get(name, 'absent')}. "
                    f"Put back the settings that shape the network, {AFRESH}."
                )
        objective.load_state_dict(self.parts["weights"], strict=False)

    def restore_progress(self, learner: Learner) -> LossHistory:
        """Put the learner at the same share of its schedule, and return the job's loss history."""
        header, losses = self.header, self.header.ledger
        if same_rule(header.recipe, learner.recipe):
            learner.optimiser.restore(self.parts["optimiser"])
        learner.average.restore(self.parts["average"], header.average_mass)
        if header.scaler:
            learner.scaler.load_state_dict(header.scaler)
        learner.micro_batches = header.micro_batches
        learner.deterministic &= header.deterministic
        learner.step = header.step * learner.total_steps // header.total_steps
        before = (header.total_steps, header.steps_per_epoch)
        if before != (learner.total_steps, learner.steps_per_epoch):
            trained = header.step / header.steps_per_epoch - losses.skipped
            losses.skipped = learner.step / learner.steps_per_epoch - trained
            losses.measured = losses.measured * learner.total_steps // header.total_steps
        return losses


def same_rule(before: Recipe, after: Recipe) -> bool:
    """Whether one recipe's optimiser can go on from the other's state."""
    names = {before.optimizer, after.optimizer}
    return len(names) == 1 or names == {"adam", "adamw"}


def write(
    path: Path, job: Job, learner: Learner, losses: LossHistory, best: dict[str, Tensor]
) -> None:
    """Save a checkpoint atomically. ``best`` has the best weights so far."""
    header = Header(
        _fingerprint(job),
        learner.recipe,
        learner.step,
        learner.total_steps,
        learner.steps_per_epoch,
        learner.average.mass,
        learner.scaler.state_dict(),
        losses,
        learner.micro_batches,
        learner.deterministic,
    )
    parts = {
        "weights": tensors_of(learner.objective),
        "optimiser": learner.optimiser.state(),
        "average": learner.average.means,
        "best": best,
    }
    save(path, {KEY: HEADER.dump_json(header).decode()}, parts)


def save(path: Path, header: dict[str, str], parts: Mapping[str, Mapping[str, Tensor]]) -> None:
    """Write any trainer's checkpoint atomically: state dicts by name, and JSON texts by name."""
    with files.atomic(path) as draft:
        try:
            save_file(storable(parts), draft, header)
        except SafetensorError as error:
            raise OSError(str(error).rpartition("I/O error: ")[2]) from error


def load(path: Path) -> tuple[dict[str, str], dict[str, dict[str, Tensor]]]:
    """The header and the parts that ``save`` wrote. A damaged file raises one of ``DAMAGE``."""
    with safe_open(path, framework="pt") as file:
        # Copies, since the file is mapped into memory and will be replaced.
        tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
        return file.metadata() or {}, defaultdict(dict, by_part(tensors))


def read(path: Path, job: Job) -> Checkpoint:
    """Load the checkpoint of ``job``. Refuse one that is damaged, or is of other rows or seed."""
    try:
        texts, parts = load(path)
        header = HEADER.validate_json(texts[KEY])
    except DAMAGE as error:
        raise RungError(
            f"Cannot resume from {path}: it is damaged, or is not a checkpoint of this version of "
            f"rung. Delete it to train that network again, {AFRESH}."
        ) from error
    if header.examples != _fingerprint(job):
        raise RungError(
            f"Cannot resume from {path}: it was trained with another seed or on other examples. "
            f"Put back the data and --seed, {AFRESH}."
        )
    return Checkpoint(path, header, parts)


def _fingerprint(job: Job) -> int:
    return zlib.crc32(np.asarray(job.rows, "<i8").tobytes() + f" {job.seed}".encode())


def _shapes(tensors: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(value.shape) for name, value in tensors.items()}
