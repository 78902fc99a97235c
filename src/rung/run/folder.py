"""Writing and reading a finished run."""

import json
import platform
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import tomli_w
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from rung import files
from rung.errors import RungError
from rung.jobs import Status
from rung.metrics import Decision
from rung.records import Epoch, Summary, as_json
from rung.run.tensors import by_part, packed, rebuilt
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Member, Publishing, State, Task
from rung.training.weights import tensors_of

FORMAT = 1
MANIFEST, SUMMARY, WEIGHTS = "run.json", "summary.json", "weights.safetensors"
SETTINGS, REPORT, CHECKPOINT = "settings.toml", "report.html", "checkpoint"
PREDICTIONS, HISTORY = "predictions.parquet", "history.parquet"
DIAGNOSIS, MEASURED = "diagnosis.json", "measured.safetensors"
ERRORS, LABEL_ERRORS = "errors.csv", "label-errors.csv"
TUNING = "tuning.json"
SHARED = "task"

Record = TypeVar("Record")


@dataclass(frozen=True)
class MemberEntry:
    name: str
    weight: float
    recipe: Recipe
    seed: int
    fold: int
    history: tuple[Epoch, ...]
    status: Status


@dataclass(frozen=True)
class Manifest:
    """``data`` is where the training data lay, and ``fingerprint`` tells whether it has changed."""

    format: int
    task: str
    versions: dict[str, str]
    data: str | None
    fingerprint: int
    settings: dict[str, Any]
    members: tuple[MemberEntry, ...]
    weights_crc: int
    decision: Decision
    state: Any


def as_parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)


def write(
    path: Path,
    task: Task,
    model: Ensemble,
    decision: Decision,
    settings: Settings,
    origin: tuple[str | None, int],
    results: Mapping[str, bytes],
) -> None:
    state = task.state()
    networks = {member.name: tensors_of(member.network) for member in model}
    weights = packed({SHARED: state.tensors, **networks})
    versions = {name: version(name) for name in ("rung", "torch", "numpy", "numba", "pandas")}
    manifest = Manifest(
        FORMAT,
        task.name,
        {"python": platform.python_version(), **versions},
        *origin,
        settings.given(),
        tuple(
            MemberEntry(m.name, m.weight, m.recipe, m.seed, m.fold, m.history, m.status)
            for m in model
        ),
        zlib.crc32(weights),
        decision,
        state.data,
    )
    replay = {key: value for key, value in settings.given().items() if key != "budget"}
    contents = {
        MANIFEST: as_json(manifest),
        WEIGHTS: weights,
        SETTINGS: tomli_w.dumps(replay).encode(),
        **(task.files(model) if isinstance(task, Publishing) else {}),
        **results,
    }
    replace_files(path, contents)


def replace_files(path: Path, contents: Mapping[str, bytes]) -> None:
    """Every file is written in full before any replaces an older one, and the first one last."""
    with ExitStack() as drafts:
        for name, content in contents.items():
            drafts.enter_context(files.atomic(path / name)).write_bytes(content)


@dataclass(frozen=True, eq=False)
class Stored:
    """A run on disk. Each part is read when it is first needed."""

    path: Path
    manifest: Manifest

    @cached_property
    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """The weights of each member by its name, and under ``task`` those that they share."""
        content = _bytes(self.path / WEIGHTS)
        if zlib.crc32(content) != self.manifest.weights_crc:
            raise _damaged(self.path / WEIGHTS)
        return by_part(load(content))

    @cached_property
    def summary(self) -> Summary:
        return self.record(SUMMARY, Summary)

    @property
    def state(self) -> State:
        return State(self.manifest.state, self.tensors.get(SHARED, {}))

    def model(self, task: Task) -> Ensemble:
        return tuple(
            Member(**vars(one), network=rebuilt(task, one.recipe, self.tensors.get(one.name, {})))
            for one in self.manifest.members
        )

    def arrays(self, name: str) -> dict[str, dict[str, Tensor]]:
        try:
            return by_part(load(_bytes(self.path / name)))
        except SafetensorError as error:
            raise _damaged(self.path / name) from error

    def record(self, name: str, kind: type[Record]) -> Record:
        return read_record(self.path / name, kind)

    def table(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self.path / name)
        except (OSError, ValueError) as error:
            raise _damaged(self.path / name) from error


def read(path: str | Path) -> Stored:
    path = Path(path).expanduser()
    if not (path / MANIFEST).is_file():
        if (path / CHECKPOINT).is_dir():
            raise RungError(
                f"The run {path} has not finished. Go on with: rung train --resume --out {path}"
            )
        raise RungError(f"{path} is not a run: it has no {MANIFEST}. Make one with rung train.")
    found = read_record(path / MANIFEST, dict).get("format")
    if isinstance(found, int) and found > FORMAT:
        raise RungError(
            f"The run {path} has format {found}, and this rung reads up to {FORMAT}. Upgrade rung."
        )
    return Stored(path, read_record(path / MANIFEST, Manifest))


def read_record(path: Path, kind: type[Record]) -> Record:
    content = _bytes(path)
    try:
        return TypeAdapter(kind).validate_python(json.loads(content))
    except ValueError as error:
        raise _damaged(path) from error


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise RungError(f"Cannot read {path}: {error.strerror}.") from error


def _damaged(path: Path) -> RungError:
    return RungError(f"{path} is damaged or incomplete. Copy the run again, or train again.")
