"""The requirements, and every score on every rung."""

import re

from rung.records import Estimate
from rung.reporting.blocks import Block, Cell, Fold, Text, clipped, hint, table
from rung.reporting.document import Document
from rung.reporting.figures import Unit
from rung.reporting.sections.learning import dev_sizes


def estimate_cell(estimate: Estimate | None, unit: Unit) -> Cell:
    if estimate is None:
        return Cell()
    return Cell(unit.level(estimate.value), unit.ends(estimate.low, estimate.high))


def _judged(estimate: Estimate | None, met: bool | None, share: bool) -> Cell:
    if met is None:
        return Cell()
    cell = estimate_cell(estimate, Unit(share, estimate.value)) if estimate else Cell("undefined")
    return Cell(cell.text, cell.note, *(("met", "good") if met else ("missed", "problem")))


def requirements(document: Document) -> list[Block]:
    analysis, rows = document.analysis, []
    for one in analysis.verdicts:
        share = re.sub(r"[<>]=?[^<>]*$", "", one.requirement) in document.summary.shares
        judged = _judged(one.dev, one.met, share), _judged(one.test, one.met_on_test, share)
        rows.append([Cell(clipped(one.requirement)), *judged])
    blocks = table(("Requirement", "dev", "test"), rows)
    return blocks + [Text(analysis.thresholds)] * bool(blocks and analysis.thresholds)


def scores(document: Document) -> list[Block]:
    summary, analysis = document.summary, document.analysis
    rungs, rows = list(summary.scores.values()), []
    for name in dict.fromkeys(name for own in rungs for name in own):
        like = max(abs(own[name].value) for own in rungs if name in own)
        unit = Unit(name in summary.shares, like)
        title = Cell(clipped(name), badge="ladder" * (name == summary.metric))
        rows.append([title, *(estimate_cell(own.get(name), unit) for own in rungs)])
    if not (blocks := table(("Metric", *summary.scores), rows)):
        return []
    blocks.append(hint("Each score comes with its 95% interval."))
    blocks += [Text(analysis.thresholds)] * bool(analysis.thresholds and not analysis.verdicts)
    if sizes := dev_sizes(document):
        blocks.append(Fold("How large a dev set tells two models apart", sizes))
    return blocks
