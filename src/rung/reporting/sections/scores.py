"""The requirements, and every score on every rung."""

import re

from rung.core.records import Estimate
from rung.reporting.blocks import Block, Cell, Fold, Text, hint, shorten, table
from rung.reporting.document import Document
from rung.reporting.figures import Unit
from rung.reporting.sections.learning import dev_sizes


def estimate_cell(estimate: Estimate | None, unit: Unit) -> Cell:
    """A cell with a figure over its interval, or an empty one."""
    if estimate is None:
        return Cell()
    return Cell(unit.level(estimate.value), unit.ends(estimate.low, estimate.high))


def _verdict_cell(estimate: Estimate | None, met: bool | None, share: bool) -> Cell:
    if met is None:
        return Cell()
    cell = estimate_cell(estimate, Unit(share, estimate.value)) if estimate else Cell("undefined")
    return Cell(cell.text, cell.note, *(("met", "good") if met else ("missed", "problem")))


def requirements(document: Document) -> list[Block]:
    """The section on whether each ``--require`` is met on dev and on test."""
    analysis, rows = document.analysis, []
    for verdict in analysis.verdicts:
        share = re.sub(r"[<>]=?[^<>]*$", "", verdict.requirement) in document.summary.shares
        dev = _verdict_cell(verdict.dev, verdict.met, share)
        test = _verdict_cell(verdict.test, verdict.met_on_test, share)
        rows.append([Cell(shorten(verdict.requirement)), dev, test])
    blocks = table(("Requirement", "dev", "test"), rows)
    return blocks + ([Text(analysis.thresholds)] if blocks and analysis.thresholds else [])


def scores(document: Document) -> list[Block]:
    """The section with every metric on every rung."""
    summary, analysis = document.summary, document.analysis
    rungs, rows = list(summary.scores.values()), []
    for name in dict.fromkeys(name for rung in rungs for name in rung):
        like = max(abs(rung[name].value) for rung in rungs if name in rung)
        unit = Unit(name in summary.shares, like)
        title = Cell(shorten(name), badge="ladder" if name == summary.metric else "")
        rows.append([title, *(estimate_cell(rung.get(name), unit) for rung in rungs)])
    if not (blocks := table(("Metric", *summary.scores), rows)):
        return []
    blocks.append(hint("Each score comes with its 95% interval."))
    blocks += [Text(analysis.thresholds)] if analysis.thresholds and not analysis.verdicts else []
    if sizes := dev_sizes(document):
        blocks.append(Fold("How large a dev set tells two models apart", sizes))
    return blocks
