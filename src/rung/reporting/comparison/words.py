"""What the terminal and the page say alike of a comparison."""

from typing import Any

from rung.diagnosis.significance import PairedTest
from rung.fit.comparison.record import Compared, Wins
from rung.reporting.blocks import clipped, listed
from rung.reporting.figures import Unit, brief, format_count
from rung.reporting.sections.model import format_recipe


def unit_of(compared: Compared, metric: str) -> Unit:
    sizes = [abs(one.scores[metric].value) for one in compared.runs if metric in one.scores]
    return Unit(metric in compared.shares, max(sizes, default=None))


def gap_unit(compared: Compared, metric: str, low: float, high: float) -> Unit:
    """A small difference between large scores needs decimals of its own."""
    return Unit(metric in compared.shares, max(abs(low), abs(high)) or None)


def examples_of(compared: Compared) -> str:
    if compared.on == "dev":
        return format_count(compared.examples, "dev example")
    return f"{format_count(compared.examples, 'example')} of {clipped(compared.on, 48)}"


def intervals(compared: Compared) -> str:
    if compared.pairs[1:]:
        return f"95% intervals, widened for {len(compared.pairs)} comparisons"
    return "95% interval"


def outcome(pair: PairedTest) -> str:
    if pair.better:
        return f"{clipped(pair.better, 40)} is better"
    return "the same predictions" if pair.same else "within noise"


def setting(value: Any) -> str:
    if value is None:
        return "unset"
    if isinstance(value, list) and all(isinstance(one, str) for one in value):
        return listed(value, 5) or "none"
    return format_recipe(value)


def size(megabytes: float) -> str:
    return f"{brief(megabytes)} MB" if megabytes >= 1 else f"{brief(1000 * megabytes)} kB"


def latency(milliseconds: float | None) -> str:
    return "" if milliseconds is None else f"{brief(milliseconds, 2)} ms"


def won(compared: Compared, wins: Wins) -> str:
    run, rival = clipped(wins.run, 40), clipped(wins.rival, 40)
    count = format_count(wins.count, "example")
    if compared.mistakes:
        return f"{run} is right where {rival} is wrong on {count}"
    return f"{run} is closer than {rival} on {count}"


def slice_rows(compared: Compared) -> list[list[str]]:
    """Each slice, the run that wins it, its size, and the two errors."""
    return [
        [
            clipped(one.description, 160),
            f"{clipped(wins.run, 40)} beats {clipped(wins.rival, 40)}",
            f"{one.examples:,}",
            *map(Unit(compared.mistakes, one.rival_error).level, (one.error, one.rival_error)),
        ]
        for wins in compared.wins
        for one in wins.slices
    ]


def slice_head(compared: Compared) -> list[str]:
    return ["Slice", "Runs", "Examples", "Error" if compared.mistakes else "Mean miss", "Against"]
