"""The checkpoint of a word2vec or GloVe job, from which it resumes."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from torch import nn

from rung.core import files, progress
from rung.core.records import Epoch
from rung.run.tensors import by_part, pack_tensors
from rung.training.jobs import Job

_KEY, _JOB = "rung.kernel.1", "job"


@dataclass
class Position:
    """How far a job has come.

    ``done`` steps into the epoch that follows ``history``, with their summed ``loss``.
    """

    history: list[Epoch] = field(default_factory=list)
    done: int = 0
    loss: float = 0.0
    predictions: int = 0


_POSITION = TypeAdapter(Position)


def save(path: Path, job: Job, position: Position, network: nn.Module, sums: np.ndarray) -> None:
    """Write a checkpoint of the weights, the optimiser's ``sums`` and the position."""
    parts = {"network": network.state_dict(), "kernel": {"sums": torch.from_numpy(sums)}}
    header = {_KEY: _POSITION.dump_json(position).decode(), _JOB: _fingerprint(job)}
    files.write(path, pack_tensors(parts, header))


def restore(path: Path, job: Job, network: nn.Module, sums: np.ndarray) -> Position:
    """Load a checkpoint into ``network`` and ``sums``. Without one that fits, the job begins."""
    if not path.exists():
        return Position()
    try:
        with safe_open(path, framework="pt") as file:
            position, fits = _POSITION.validate_json(file.metadata()[_KEY]), file.metadata()[_JOB]
            parts = by_part({key: file.get_tensor(key) for key in file.offset_keys()})
    except (OSError, KeyError, TypeError, ValueError, SafetensorError):
        progress.warn(f"{path} is damaged, so the vectors are trained from the beginning.")
        return Position()
    if fits != _fingerprint(job):
        progress.warn("More than the rate or the epochs has changed, so the vectors begin again.")
        return Position()
    network.load_state_dict(parts["network"])
    sums[...] = parts["kernel"]["sums"].numpy()
    return position


def _fingerprint(job: Job) -> str:
    """What may not change if the job is to go on."""
    recipe = job.recipe.model_dump(mode="json", exclude={"learning_rate", "epochs"})
    return json.dumps([recipe, job.seed, zlib.crc32(np.asarray(job.rows, "<i8").tobytes())])
