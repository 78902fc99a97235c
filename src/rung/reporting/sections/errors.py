"""Where the errors lie, which columns matter, and the examples behind both."""

from collections.abc import Mapping
from dataclasses import replace

from rung.diagnosis.label_errors import LabelNoise
from rung.diagnosis.record import Example
from rung.reporting.blocks import (
    Block,
    Card,
    Cell,
    Gallery,
    Track,
    Tracks,
    clipped,
    figures,
    heading,
    hint,
    table,
)
from rung.reporting.document import Document
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.strip import Strip
from rung.reporting.drawing.svg import meter
from rung.reporting.figures import PERCENT, Unit, format_count
from rung.reporting.sections.opening import error_unit
from rung.reporting.sections.scores import estimate_cell

_COLUMNS_SHOWN, _CELLS_SHOWN = 12, 5
_PATTERNS = {
    "random": "at random",
    "systematic": "systematic",
    "outliers": "outliers",
    "possible": "possibly wrong",
    "unclear": "may just be hard",
}


def slices(document: Document) -> list[Block]:
    found = document.analysis.errors
    if not (found and found.slices):
        return []
    unit, gain = Unit(found.share, found.error), error_unit(document.summary)
    rows = [
        [
            Cell(clipped(one.description, 160), badge="significant" * one.significant),
            Cell(f"{one.examples:,}", PERCENT.level(one.size)),
            estimate_cell(one.error, unit),
            Cell("" if one.rest is None else unit.level(one.rest)),
            Cell(PERCENT.level(one.error_share), picture=meter(one.error_share, "c1")),
            Cell("" if one.gain is None else gain.number(one.gain)),
        ]
        for one in found.slices
    ]
    error = "Error" if found.share else "Mean miss"
    head = ("Group", "Examples", error, "Of the rest", "Share of errors", "To gain")
    words = (
        f"Groups of the {format_count(found.examples, f'{found.split} example')}, whose "
        f"{error.lower()} is {unit.level(found.error)} in all. Groups overlap. “To gain” is the "
        f"most that a group could improve {clipped(found.metric)}{', in points' * gain.share}."
    )
    if found.tried and any(one.significant for one in found.slices):
        words += f" Significance allows for the {found.tried:,} groups tried."
    return [*table(head, rows, shown=8), hint(words)]


def importance(document: Document) -> list[Block]:
    found = sorted(document.analysis.importance, key=lambda one: -one.increase.value)
    if not (shown := found[:_COLUMNS_SHOWN]):
        return []
    unit = Unit(error_unit(document.summary).share, shown[0].increase.value)
    ends = [
        e for one in shown for e in (0, one.increase.value, one.increase.low, one.increase.high)
    ]
    strip, tracks = Strip(Scale.linear(ends, share=unit.share)), []
    for one in shown:
        name, size = clipped(one.column), one.increase
        figure = Cell(unit.change(size.value), unit.ends(size.low, size.high))
        drawn = strip.bar(f"{name}: {figure.text}", size, "c0" if size.low > 0 else "faint")
        tracks.append(Track(Cell(name), drawn, figure, "low"))
    words = "Columns that carry the same information hide each other's worth."
    if len(found) > len(shown):
        words = f"The first {len(shown)} of {len(found):,} columns. {words}"
    title = "The rise in error when a column is shuffled" + ", in points" * unit.share
    return figures([Tracks(title, tracks, strip.axis(), words)])


def examples(document: Document) -> list[Block]:
    """An example that is both among the worst and a suspect is shown once."""
    analysis, blocks = document.analysis, list[Block]()
    worth = {one.column: one.increase.value for one in analysis.importance}
    errors = analysis.worst
    if analysis.views is None:  # There were no probabilities, only choices.
        errors = tuple(replace(one, confidence=None) for one in errors)
    suspects = {(one.split, one.id): one for one in analysis.suspects}
    worst = [card(one, worth, suspects.pop((one.split, one.id), None)) for one in errors]
    if worst:
        blocks += [heading(f"The worst errors on {errors[0].split}"), Gallery(worst)]
    if suspects:
        title = "More suspected labels" if any(one.badge for one in worst) else "Suspected labels"
        blocks += [heading(title), Gallery([card(one, worth, one) for one in suspects.values()])]
    if blocks and analysis.suspects and any(map(_is_doubtful, analysis.noise)):
        blocks.append(hint("A suspect may be a wrong label, or just a hard example."))
    if noise := [one for one in analysis.noise if one.suspects]:
        head = ("Labels", "Pattern", "Suspects", "Wrong labels", "Share of errors")
        named = len({one.target for one in analysis.noise}) > 1
        rows = [_noise(one, named) for one in noise]
        words = "The suspects are listed in label-errors.csv. Correct dev and test together."
        blocks += [heading("Wrong labels"), *table(head, rows, words=2, shown=6), hint(words)]
    return blocks


def _is_doubtful(noise: LabelNoise) -> bool:
    return noise.pattern in ("possible", "unclear")


def _noise(one: LabelNoise, named: bool) -> list[Cell]:
    limit = "at most " * _is_doubtful(one)
    pairs = "; ".join(
        f"{PERCENT.level(pair.rate.value)} of {clipped(pair.true, 30)} are labelled "
        f"{clipped(pair.given, 30)}"
        for pair in one.pairs[:3]
    )
    return [
        Cell(one.split, clipped(one.target) * named),
        Cell(_PATTERNS.get(one.pattern, one.pattern), pairs),
        Cell(f"{one.suspects:,}", f"of {one.examples:,}"),
        Cell(limit + PERCENT.level(one.share.value), PERCENT.ends(one.share.low, one.share.high)),
        Cell(limit + PERCENT.level(one.error_share)),
    ]


def card(example: Example, worth: Mapping[str, float], suspect: Example | None) -> Card:
    sure = "" if example.confidence is None else PERCENT.level(example.confidence)
    value, badge = example.shown.value, "suspect" if suspect else ""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: -worth.get(name, 0))
        cells = [(clipped(name, 40), clipped(value[name]) or "missing") for name in names]
        shown = len(cells) if len(cells) <= _CELLS_SHOWN + 1 else _CELLS_SHOWN
        return Card(example, sure, badge, cells=cells[:shown], more=cells[shown:])
    if example.shown.kind in ("image", "scene", "sound"):
        form = "png" if value.startswith("iVBOR") else "jpeg"
        return Card(example, sure, badge, image=f"data:image/{form};base64,{value}")
    return Card(example, sure, badge, text=clipped(value, 400))
