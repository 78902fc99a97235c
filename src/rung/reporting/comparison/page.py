"""A comparison as a page, from the blocks of a run's report."""

from dataclasses import replace

from rung.core.records import Estimate
from rung.diagnosis.record import Example
from rung.diagnosis.significance import PairedTest
from rung.reporting.blocks import (
    Block,
    Cell,
    Findings,
    Fold,
    Gallery,
    Text,
    Track,
    Tracks,
    heading,
    hint,
    join_names,
    prose,
    shorten,
    table,
)
from rung.reporting.comparison import words
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.strip import Strip
from rung.reporting.figures import brief
from rung.reporting.page import render_page
from rung.reporting.paths import paths_in, without_folders
from rung.reporting.sections.errors import card
from rung.reporting.sections.opening import Opening, Tile
from rung.reporting.sections.scores import estimate_cell
from rung.workflows.compare.record import Compared, Wins

_MAX_TILES, _MAX_SIDE_BY_SIDE = 4, 4


def comparison_page(compared: Compared, examples: bool, links: bool, source: str = "") -> str:
    """The HTML page of a comparison.

    ``examples`` says whether any were asked for. ``source`` is the path of any new data.
    """
    paths = [source, *(run.run for run in compared.runs), *paths_in(compared.settings)]
    ids = (example.id for wins in compared.wins for example in wins.examples)
    compared = without_folders(compared, paths, ids)
    sections: dict[str, list[Block]] = {
        "Caveats": [Findings(compared.findings)] if compared.findings else [],
        "Settings": _settings(compared),
        "Size and latency": _costs(compared),
        "Scores": _scores(compared),
        "Slices": _slices(compared),
        "Examples": _examples(compared),
    }
    filled = {title: blocks for title, blocks in sections.items() if blocks}
    return render_page(_opening(compared), filled, {}, examples, links)


def _opening(compared: Compared) -> Opening:
    names = [shorten(run.name, 40) for run in compared.runs]
    unit, tiles = words.unit_of(compared, compared.metric), []
    for name, run in zip(names[:_MAX_TILES], compared.runs, strict=False):
        score = run.scores[compared.metric]
        title = f"{shorten(compared.metric, 40)} of {name}"
        tiles.append(Tile(title, unit.level(score.value), unit.ends(score.low, score.high)))
    warned = any(finding.severity != "note" for finding in compared.findings)
    return Opening(
        title=f"{names[0]} against {join_names(names[1:], 3)}",
        about=[compared.task, f"compared on {words.examples_of(compared)}"],
        tone="warning" if warned else "good" if compared.verdict.best else "note",
        verdict=compared.verdict.message,
        tiles=tiles,
        ladder=_pairs(compared),
        advice=prose(compared.advice),
    )


def _pairs(compared: Compared) -> Tracks:
    share = compared.metric in compared.shares
    ends = [end for p in compared.pairs for end in (0, p.difference.low, p.difference.high)]
    strip = Strip(Scale.linear(ends, share=share))
    return Tracks(
        f"Paired difference in {shorten(compared.metric)}" + (", in points" if share else ""),
        [_track(compared, strip, pair) for pair in compared.pairs],
        strip.axis(),
        f"{words.intervals(compared).capitalize()}, for the luck of which examples were measured. "
        "The luck of training is not covered.",
    )


def _track(compared: Compared, strip: Strip, pair: PairedTest) -> Track:
    name = f"{shorten(pair.second, 40)} − {shorten(pair.first, 40)}"
    figure = _change(compared, compared.metric, pair.difference)
    look = "clear" if pair.better else "faint"
    drawn = strip.interval(f"{name}: {figure.text}", pair.difference, look)
    return Track(Cell(name, words.outcome(pair)), drawn, figure, "rung")


def _change(compared: Compared, metric: str, gap: Estimate | None) -> Cell:
    if gap is None:
        return Cell()
    unit = words.gap_unit(compared, metric, gap.low, gap.high)
    return Cell(unit.change(gap.value), unit.ends(gap.low, gap.high))


def _across(
    title: str, columns: dict[str, list[Cell]], rows: list[Cell], text: bool
) -> list[Block]:
    """A column for each run, in as many tables as it takes to fit on paper."""
    names, blocks = list(columns), []
    for start in range(0, len(names), _MAX_SIDE_BY_SIDE):
        group = names[start : start + _MAX_SIDE_BY_SIDE]
        body = list(zip(rows, *(columns[name] for name in group), strict=True))
        head = [title, *(shorten(name, 40) for name in group)]
        blocks += table(head, body, words=len(head) if text and not group[2:] else 1)
    return blocks


def _settings(compared: Compared) -> list[Block]:
    if not compared.settings:
        return [Text("The settings are the same.")]
    columns = {
        run.name: [Cell(shorten(words.setting(row[i]), 120)) for row in compared.settings.values()]
        for i, run in enumerate(compared.runs)
    }
    blocks = _across("Setting", columns, list(map(Cell, compared.settings)), text=True)
    return [*blocks, hint("Only those that differ. What is unset was left to rung.")]


def _costs(compared: Compared) -> list[Block]:
    rows = [
        [
            Cell(shorten(run.name), run.model),
            Cell(words.size(run.size_mb)),
            Cell(words.latency(run.latency_ms)),
            Cell(f"{brief(run.seconds, 2)} s"),
        ]
        for run in compared.runs
    ]
    text = "Size is that of the weights."
    if any(run.latency_ms for run in compared.runs):
        text += " Latency is the least time to predict one example that has been read."
    return [*table(("Run", "Size", "Latency", "Training"), rows), hint(text)]


def _scores(compared: Compared) -> list[Block]:
    names = list(dict.fromkeys(name for run in compared.runs for name in run.scores))
    rows = [Cell(shorten(n), badge="verdict" if n == compared.metric else "") for n in names]
    levels = {
        run.name: [estimate_cell(run.scores.get(n), words.unit_of(compared, n)) for n in names]
        for run in compared.runs
    }
    changes = {
        f"{run} − {compared.runs[0].name}": [_change(compared, n, deltas.get(n)) for n in names]
        for run, deltas in compared.differences.items()
    }
    parts = [levels, changes] if compared.pairs[1:] else [levels | changes]
    text = (
        "Each run is scored as it is shipped, with its own calibration and thresholds. Differences "
        "are paired. Their intervals do not allow for the number of metrics."
    )
    return [*(b for part in parts for b in _across("Metric", part, rows, False)), hint(text)]


def _slices(compared: Compared) -> list[Block]:
    if not (rows := words.slice_rows(compared)):
        return []
    text = "Where one run's wins gather, and it is clearly better, allowing for all slices tried."
    return [*table(words.slice_head(compared), rows, words=2), hint(text)]


def _examples(compared: Compared) -> list[Block]:
    """After the first pair of runs, the examples are folded away."""
    blocks: list[Block] = []
    for index, wins in enumerate(compared.wins):
        title, shown = words.wins_text(compared, wins), _disagreements(wins)
        if not shown:
            blocks.append(Text(f"{title}."))
        else:
            blocks += [heading(title), *shown] if index < 2 else [Fold(title, shown)]
    return blocks if any(wins.count for wins in compared.wins) else []


def _disagreements(wins: Wins) -> list[Block]:
    names, cards, rows = (shorten(wins.run, 30), shorten(wins.rival, 30)), [], []
    for case in wins.examples:
        said = case.prediction, case.rival_prediction
        if case.shown is None:
            rows.append([shorten(cell) for cell in (case.id, case.label, *said)])
        else:
            example = Example("", case.id, case.label, case.prediction, None, case.shown)
            answers = list(zip(names, said, strict=True))
            cards.append(replace(card(example, {}, None), answers=answers))
    return [Gallery(cards)] if cards else table(("Id", "Label", *names), rows, words=4)
