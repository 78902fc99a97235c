"""What a server's log shows, as plain text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rung.reporting import figures
from rung.reporting.lines import blocks, wrap
from rung.reporting.text import finding_lines, ladder_lines

if TYPE_CHECKING:
    from rung.serving.ab_test import AbVerdict
    from rung.serving.monitoring import ProductionReport


def production_text(
    runs: Sequence["ProductionReport"], comparison: "AbVerdict | None", shares: Sequence[str]
) -> str:
    parts = []
    for one in runs:
        counts = (
            f"{figures.format_count(one.predictions, 'prediction')}, {one.labeled:,} with a label"
        )
        parts += [
            [wrap("Run", f"{one.run}: {counts}")],
            ladder_lines(one.metric, one.metric in shares, one.ladder, one.gaps),
            finding_lines(one.findings),
            [wrap("Next", one.advice)] * bool(one.advice),
        ]
    return blocks(*parts, [wrap("A/B test", comparison.message)] if comparison else [])
