"""What the terminal and the page say alike of a comparison."""

from typing import Any

from rung.diagnosis.significance import PairedTest
from rung.reporting.blocks import join_names, shorten
from rung.reporting.figures import Unit, brief, format_count
from rung.reporting.sections.model import format_recipe
from rung.workflows.compare.record import Compared, Wins


def unit_of(compared: Compared, metric: str) -> Unit:
    """The format of the runs' scores by ``metric``."""
    sizes = [abs(run.scores[metric].value) for run in compared.runs if metric in run.scores]
    return Unit(metric in compared.shares, max(sizes, default=None))


def gap_unit(compared: Compared, metric: str, low: float, high: float) -> Unit:
    """The format of a difference. A small one between large scores needs decimals of its own."""
    return Unit(metric in compared.shares, max(abs(low), abs(high)) or None)


def examples_of(compared: Compared) -> str:
    """What the runs were compared on, as "200 dev examples"."""
    if compared.on == "dev":
        return format_count(compared.examples, "dev example")
    return f"{format_count(compared.examples, 'example')} of {shorten(compared.on, 48)}"


def intervals(compared: Compared) -> str:
    """The caption of the intervals, with any correction for multiple comparisons."""
    if compared.pairs[1:]:
        return f"95% intervals, widened for {len(compared.pairs)} comparisons"
    return "95% interval"


def outcome(pair: PairedTest) -> str:
    """The result of a paired test, in words."""
    if pair.better:
        return f"{shorten(pair.better, 40)} is better"
    return "the same predictions" if pair.same else "within noise"


def setting(value: Any) -> str:
    """A setting's value, in short."""
    if value is None:
        return "unset"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return join_names(value, 5) or "none"
    return format_recipe(value)


def size(megabytes: float) -> str:
    """A size in MB or kB."""
    return f"{brief(megabytes)} MB" if megabytes >= 1 else f"{brief(1000 * megabytes)} kB"


def latency(milliseconds: float | None) -> str:
    """A time in ms, or nothing if it was not measured."""
    return "" if milliseconds is None else f"{brief(milliseconds, 2)} ms"


def wins_text(compared: Compared, wins: Wins) -> str:
    """On how many examples one run beats another, in words."""
    run, rival = shorten(wins.run, 40), shorten(wins.rival, 40)
    count = format_count(wins.count, "example")
    if compared.mistakes:
        return f"{run} is right where {rival} is wrong on {count}"
    return f"{run} is closer than {rival} on {count}"


def slice_rows(compared: Compared) -> list[list[str]]:
    """Each slice, the run that wins it, its size, and the two errors."""
    return [
        [
            shorten(part.description, 160),
            f"{shorten(wins.run, 40)} beats {shorten(wins.rival, 40)}",
            f"{part.examples:,}",
            *map(Unit(compared.mistakes, part.rival_error).level, (part.error, part.rival_error)),
        ]
        for wins in compared.wins
        for part in wins.slices
    ]


def slice_head(compared: Compared) -> list[str]:
    """The header of ``slice_rows``."""
    return ["Slice", "Runs", "Examples", "Error" if compared.mistakes else "Mean miss", "Against"]
