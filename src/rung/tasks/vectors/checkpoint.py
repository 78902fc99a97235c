"""Where a kernel stands in its job, and the checkpoint from which it goes on."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from torch import nn

from rung import files, progress
from rung.jobs import Job
from rung.records import Epoch
from rung.run.tensors import by_part, pack_tensors

_KEY, _JOB = "rung.kernel.1", "job"


@dataclass
class Bookmark:
    """``done`` steps into the epoch that follows ``history``, with their summed ``loss``."""

    history: list[Epoch] = field(default_factory=list)
    done: int = 0
    loss: float = 0.0
    predictions: int = 0


_BOOKMARK = TypeAdapter(Bookmark)


def save(path: Path, job: Job, position: Bookmark, network: nn.Module, sums: np.ndarray) -> None:
    parts = {"network": network.state_dict(), "kernel": {"sums": torch.from_numpy(sums)}}
    header = {_KEY: _BOOKMARK.dump_json(position).decode(), _JOB: _lasting(job)}
    files.write(path, pack_tensors(parts, header))


def restore(path: Path, job: Job, network: nn.Module, sums: np.ndarray) -> Bookmark:
    """Fill ``network`` and ``sums`` in place. Without a checkpoint that fits, the job begins."""
    if not path.exists():
        return Bookmark()
    try:
        with safe_open(path, framework="pt") as file:
            position, fits = _BOOKMARK.validate_json(file.metadata()[_KEY]), file.metadata()[_JOB]
            parts = by_part({key: file.get_tensor(key) for key in file.offset_keys()})
    except (OSError, KeyError, TypeError, ValueError, SafetensorError):
        progress.warn(f"{path} is damaged, so the vectors are trained from the beginning.")
        return Bookmark()
    if fits != _lasting(job):
        progress.warn("More than the rate or the epochs has changed, so the vectors begin again.")
        return Bookmark()
    network.load_state_dict(parts["network"])
    sums[...] = parts["kernel"]["sums"].numpy()
    return position


def _lasting(job: Job) -> str:
    """What may not change if the job is to go on."""
    recipe = job.recipe.model_dump(mode="json", exclude={"learning_rate", "epochs"})
    return json.dumps([recipe, job.seed, zlib.crc32(np.asarray(job.rows, "<i8").tobytes())])
