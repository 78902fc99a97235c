"""Distributed training under torchrun: the other ranks read the data, then run rank 0's calls.

Each of the leader's two functions here sends one message that ``worker_loop`` waits for.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from rung.core import progress
from rung.core.errors import RungError
from rung.settings import Settings
from rung.task import Sources
from rung.training.devices import resolve_device
from rung.training.distributed import ProcessGroup
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import Prepared, prepare
from rung.workflows.train.search import stop_on_interrupt


@dataclass(frozen=True)
class RankReport:
    """What a process has read and where it will compute, or why it cannot."""

    name: str
    fingerprint: int = 0
    device: str = ""
    fault: str | None = None


def broadcast_config(
    process_group: ProcessGroup, settings: Settings, places: Sequence[str | None]
) -> None:
    """Send the settings to all ranks.

    ``places`` are the paths of the data, dev and test, for a rank that was given none.
    """
    process_group.broadcast((settings, places))


def check_ranks(process_group: ProcessGroup, prepared: Prepared, device: str) -> None:
    """Wait until every rank has read the data, and check that all have the same data and device."""
    if process_group.size == 1:
        return
    process_group.broadcast(True)
    leader, *others = process_group.gather(
        RankReport(process_group.name, prepared.fingerprint, device)
    )
    for other in others:
        if other.fault:
            raise RungError(f"{other.name}: {other.fault}")
        if other.fingerprint != leader.fingerprint:
            raise RungError(
                f"{other.name} has read other data than process 0. "
                "Give every machine the same files, and the same version of rung."
            )
        if other.device != leader.device:
            raise RungError(
                f"{other.name} would train on {other.device}, and process 0 on {leader.device}. "
                "Give --device cpu, or use only machines with GPUs."
            )
    progress.say(f"{process_group.size} processes share each batch of the general loop.")


def worker_loop(process_group: ProcessGroup, sources: Sources) -> None:
    """Read the data and run the leader's calls, until it has stored the run or refused it."""
    progress.logger.disabled = True
    if (config := process_group.listen()) is None:
        return
    settings, places = config
    given = (sources.data, sources.dev, sources.test)
    data, dev, test = (
        p if source is None else source for source, p in zip(given, places, strict=True)
    )
    try:
        process_group.set_device(device := resolve_device(settings.device))
        prepared = prepare(Sources(data, dev, test, sources.module), settings)
        report = RankReport(process_group.name, prepared.fingerprint, device)
    except RungError as error:
        report = RankReport(process_group.name, fault=str(error))
    if process_group.listen() is None:
        return
    process_group.gather(report)
    train_context = TrainContext(report.device, process_group=process_group)
    with stop_on_interrupt(train_context.stop):
        while call := process_group.listen():
            call(prepared.task.model, prepared.examples, train_context)
