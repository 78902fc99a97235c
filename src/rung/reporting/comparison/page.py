"""A comparison as a page, from the blocks of a run's report."""

from dataclasses import replace

from rung.diagnosis.record import Example
from rung.diagnosis.significance import PairedTest
from rung.fit.comparison.record import Compared, Wins
from rung.records import Estimate
from rung.reporting.blocks import (
    Block,
    Cell,
    Findings,
    Fold,
    Gallery,
    Text,
    Track,
    Tracks,
    clipped,
    heading,
    hint,
    listed,
    prose,
    table,
)
from rung.reporting.comparison import words
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.strip import Strip
from rung.reporting.figures import brief
from rung.reporting.page import laid_out
from rung.reporting.paths import paths_in, without_folders
from rung.reporting.sections.errors import card
from rung.reporting.sections.opening import Opening, Tile
from rung.reporting.sections.scores import estimate_cell

_MAX_TILES, _MAX_SIDE_BY_SIDE = 4, 4


def comparison_page(compared: Compared, examples: bool, links: bool, source: str = "") -> str:
    """``examples`` says whether any were asked for. ``source`` is the path of any new data."""
    paths = [source, *(one.run for one in compared.runs), *paths_in(compared.settings)]
    ids = (one.id for wins in compared.wins for one in wins.examples)
    compared = without_folders(compared, paths, ids)
    sections: dict[str, list[Block]] = {
        "Caveats": [Findings(compared.findings)] if compared.findings else [],
        "Settings": _settings(compared),
        "Size and latency": _costs(compared),
        "Scores": _scores(compared),
        "Slices": _slices(compared),
        "Examples": _examples(compared),
    }
    filled = {title: own for title, own in sections.items() if own}
    return laid_out(_opening(compared), filled, {}, examples, links)


def _opening(compared: Compared) -> Opening:
    names = [clipped(one.name, 40) for one in compared.runs]
    unit, tiles = words.unit_of(compared, compared.metric), []
    for name, one in zip(names[:_MAX_TILES], compared.runs, strict=False):
        score = one.scores[compared.metric]
        title = f"{clipped(compared.metric, 40)} of {name}"
        tiles.append(Tile(title, unit.level(score.value), unit.ends(score.low, score.high)))
    warned = any(one.severity != "note" for one in compared.findings)
    return Opening(
        title=f"{names[0]} against {listed(names[1:], 3)}",
        about=[compared.task, f"compared on {words.examples_of(compared)}"],
        tone="warning" if warned else "good" if compared.verdict.best else "note",
        verdict=compared.verdict.message,
        tiles=tiles,
        ladder=_pairs(compared),
        advice=prose(compared.advice),
    )


def _pairs(compared: Compared) -> Tracks:
    share = compared.metric in compared.shares
    ends = [end for one in compared.pairs for end in (0, one.difference.low, one.difference.high)]
    strip = Strip(Scale.linear(ends, share=share))
    return Tracks(
        f"Paired difference in {clipped(compared.metric)}" + ", in points" * share,
        [_track(compared, strip, pair) for pair in compared.pairs],
        strip.axis(),
        f"{words.intervals(compared).capitalize()}, for the luck of which examples were measured. "
        "The luck of training is not covered.",
    )


def _track(compared: Compared, strip: Strip, pair: PairedTest) -> Track:
    name = f"{clipped(pair.second, 40)} − {clipped(pair.first, 40)}"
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
        some = names[start : start + _MAX_SIDE_BY_SIDE]
        body = list(zip(rows, *(columns[name] for name in some), strict=True))
        head = [title, *(clipped(name, 40) for name in some)]
        blocks += table(head, body, words=len(head) if text and not some[2:] else 1)
    return blocks


def _settings(compared: Compared) -> list[Block]:
    if not compared.settings:
        return [Text("The settings are the same.")]
    columns = {
        one.name: [Cell(clipped(words.setting(own[i]), 120)) for own in compared.settings.values()]
        for i, one in enumerate(compared.runs)
    }
    blocks = _across("Setting", columns, list(map(Cell, compared.settings)), text=True)
    return [*blocks, hint("Only those that differ. What is unset was left to rung.")]


def _costs(compared: Compared) -> list[Block]:
    rows = [
        [
            Cell(clipped(one.name), one.model),
            Cell(words.size(one.size_mb)),
            Cell(words.latency(one.latency_ms)),
            Cell(f"{brief(one.seconds, 2)} s"),
        ]
        for one in compared.runs
    ]
    text = "Size is that of the weights."
    if any(one.latency_ms for one in compared.runs):
        text += " Latency is the least time to predict one example that has been read."
    return [*table(("Run", "Size", "Latency", "Training"), rows), hint(text)]


def _scores(compared: Compared) -> list[Block]:
    names = list(dict.fromkeys(name for one in compared.runs for name in one.scores))
    rows = [Cell(clipped(name), badge="verdict" * (name == compared.metric)) for name in names]
    levels = {
        one.name: [estimate_cell(one.scores.get(n), words.unit_of(compared, n)) for n in names]
        for one in compared.runs
    }
    changes = {
        f"{run} − {compared.runs[0].name}": [_change(compared, n, own.get(n)) for n in names]
        for run, own in compared.differences.items()
    }
    parts = [levels, changes] if compared.pairs[1:] else [levels | changes]
    text = (
        "Each run is scored as it is shipped, with its own calibration and thresholds. Differences "
        "are paired. Their intervals do not allow for the number of metrics."
    )
    return [*(one for part in parts for one in _across("Metric", part, rows, False)), hint(text)]


def _slices(compared: Compared) -> list[Block]:
    if not (rows := words.slice_rows(compared)):
        return []
    text = "Where one run's wins gather, and it is clearly better, allowing for all slices tried."
    return [*table(words.slice_head(compared), rows, words=2), hint(text)]


def _examples(compared: Compared) -> list[Block]:
    """After the first pair of runs, the examples are folded away."""
    blocks: list[Block] = []
    for index, wins in enumerate(compared.wins):
        title, own = words.won(compared, wins), _disagreements(wins)
        if not own:
            blocks.append(Text(f"{title}."))
        else:
            blocks += [heading(title), *own] if index < 2 else [Fold(title, own)]
    return blocks if any(one.count for one in compared.wins) else []


def _disagreements(wins: Wins) -> list[Block]:
    names, cards, rows = (clipped(wins.run, 30), clipped(wins.rival, 30)), [], []
    for one in wins.examples:
        said = one.prediction, one.rival_prediction
        if one.shown is None:
            rows.append([clipped(cell) for cell in (one.id, one.label, *said)])
        else:
            example = Example("", one.id, one.label, one.prediction, None, one.shown)
            answers = list(zip(names, said, strict=True))
            cards.append(replace(card(example, {}, None), answers=answers))
    return [Gallery(cards)] if cards else table(("Id", "Label", *names), rows, words=4)
