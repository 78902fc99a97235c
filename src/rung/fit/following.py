"""A run under torchrun, as the followers see it: read the same data, then do the leader's errands.

Each of the leader's two functions here answers one message that ``follow`` waits for.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from rung import progress
from rung.errors import RungError
from rung.fit.preparing import Prepared, prepare
from rung.fit.searching import stopping
from rung.jobs import Workshop
from rung.settings import Settings
from rung.task import Sources
from rung.team import Team
from rung.training.devices import resolve_device


@dataclass(frozen=True)
class Report:
    """What a process has read and where it will compute, or why it cannot."""

    name: str
    fingerprint: int = 0
    device: str = ""
    fault: str | None = None


def brief(team: Team, settings: Settings, places: Sequence[str | None]) -> None:
    """``places`` are the paths of the data, dev and test, for a follower that was given none."""
    team.told((settings, places))


def muster(team: Team, prepared: Prepared, device: str) -> None:
    """Wait until every follower has read the leader's data."""
    if team.size == 1:
        return
    team.told(True)
    own, *others = team.gathered(Report(team.name, prepared.fingerprint, device))
    for other in others:
        if other.fault:
            raise RungError(f"{other.name}: {other.fault}")
        if other.fingerprint != own.fingerprint:
            raise RungError(
                f"{other.name} has read other data than process 0. "
                "Give every machine the same files, and the same version of rung."
            )
        if other.device != own.device:
            raise RungError(
                f"{other.name} would train on {other.device}, and process 0 on {own.device}. "
                "Give --device cpu, or use only machines with GPUs."
            )
    progress.say(f"{team.size} processes share each batch of the general loop.")


def follow(team: Team, sources: Sources) -> None:
    """Return when the leader has no more to say, whether it has stored the run or refused it."""
    progress.logger.disabled = True
    if (briefing := team.listen()) is None:
        return
    settings, places = briefing
    given = (sources.data, sources.dev, sources.test)
    data, dev, test = (p if own is None else own for own, p in zip(given, places, strict=True))
    try:
        team.seat(device := resolve_device(settings.device))
        prepared = prepare(Sources(data, dev, test, sources.module), settings)
        report = Report(team.name, prepared.fingerprint, device)
    except RungError as error:
        report = Report(team.name, fault=str(error))
    if team.listen() is None:
        return
    team.gathered(report)
    workshop = Workshop(report.device, team=team)
    with stopping(workshop.stop):
        while errand := team.listen():
            errand(prepared.task, prepared.examples, workshop)
