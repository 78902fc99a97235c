"""The model that a run's ladder measured, kept beside the one that a final fit has shipped.

``diagnose`` and ``improve`` need a model that has not trained on dev.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from rung.core.records import as_json
from rung.run import folder
from rung.run.tensors import pack_tensors
from rung.task import Ensemble, FittedTask
from rung.training.weights import tensors_of

RECORD, WEIGHTS = "backtest.json", "backtest.safetensors"


@dataclass(frozen=True)
class _Record:
    """What differs from the run's manifest."""

    members: tuple[folder.MemberEntry, ...]
    state: Any


class _Measured(folder.Stored):
    @cached_property
    def tensors(self) -> dict[str, dict[str, Tensor]]:
        return self.arrays(WEIGHTS)


def measured_files(task: FittedTask, model: Ensemble) -> dict[str, bytes]:
    """The files that store the measured model beside the shipped one."""
    state = task.state()
    networks = {member.name: tensors_of(member.network) for member in model}
    names = [field.name for field in fields(folder.MemberEntry)]
    members = (folder.MemberEntry(*(getattr(member, name) for name in names)) for member in model)
    return {
        RECORD: as_json(_Record(tuple(members), state.data)),
        WEIGHTS: pack_tensors({folder.SHARED: state.tensors, **networks}),
    }


def measured_run(stored: folder.Stored) -> folder.Stored:
    """The run with the measured model in place of the shipped one, if they differ."""
    if not stored.summary.final:
        return stored
    manifest = replace(stored.manifest, **vars(stored.record(RECORD, _Record)))
    return _Measured(stored.path, manifest, stored.digest)
