"""A comparison as plain text."""

from collections.abc import Sequence

from rung.reporting.blocks import shorten
from rung.reporting.comparison import words
from rung.reporting.figures import brief
from rung.reporting.lines import align_columns, blocks, printable, wrap
from rung.reporting.text import finding_lines
from rung.workflows.compare.record import Compared

_IDS_SHOWN, _SLICES_SHOWN = 4, 8


def comparison_text(compared: Compared) -> str:
    """What ``rung compare`` prints."""
    ending = [wrap("Verdict", compared.verdict.message)]
    if compared.advice:
        ending.append(wrap("Next", compared.advice))
    slices = words.slice_rows(compared)[:_SLICES_SHOWN]
    return blocks(
        _settings(compared),
        _runs(compared),
        _pairs(compared),
        _wins(compared),
        _table([words.slice_head(compared), *slices], "<<>>>") if slices else [],
        finding_lines(compared.findings),
        ending,
    )


def _table(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    return align_columns([[printable(shorten(cell, 48)) for cell in row] for row in rows], sides)


def _settings(compared: Compared) -> list[str]:
    if not compared.settings:
        return ["  The settings are the same."]
    head = ["Setting", *(run.name for run in compared.runs)]
    rows = [[key, *map(words.setting, values)] for key, values in compared.settings.items()]
    return _table([head, *rows], "<" * len(head))


def _runs(compared: Compared) -> list[str]:
    unit = words.unit_of(compared, compared.metric)
    rows = [
        [f"On {words.examples_of(compared)}", compared.metric, "", "size", "latency", "training"]
    ]
    for run in compared.runs:
        score = run.scores[compared.metric]
        interval = unit.ends(score.low, score.high)
        costs = words.size(run.size_mb), words.latency(run.latency_ms) or "-"
        figures = unit.level(score.value), interval and f"({interval})"
        rows.append([run.name, *figures, *costs, f"{brief(run.seconds, 2)} s"])
    return _table(rows, "<><>>>")


def _pairs(compared: Compared) -> list[str]:
    rows = []
    for pair in compared.pairs:
        gap = pair.difference
        unit = words.gap_unit(compared, compared.metric, gap.low, gap.high)
        interval = unit.ends(gap.low, gap.high)
        figures = unit.change(gap.value), interval and f"({interval})"
        rows.append([f"{pair.second} − {pair.first}", *figures, words.outcome(pair)])
    points = ", in points" if compared.metric in compared.shares else ""
    title = f"  Paired difference in {compared.metric}{points} ({words.intervals(compared)})"
    return [printable(title), *_table(rows, "<><<")]


def _wins(compared: Compared) -> list[str]:
    lines = []
    for wins in compared.wins if any(side.count for side in compared.wins) else ():
        ids = ", ".join(shorten(example.id, 40) for example in wins.examples[:_IDS_SHOWN])
        such_as = f", such as {ids}" if ids else ""
        lines.append(wrap("", words.wins_text(compared, wins) + such_as, 2))
    return lines
