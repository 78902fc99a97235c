"""What a server's log shows, as plain text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rung.reporting import figures
from rung.reporting.lines import blocks, wrapped
from rung.reporting.text import finding_lines, ladder_lines

if TYPE_CHECKING:
    from rung.serving.trial import Verdict
    from rung.serving.watching import Standing


def production_text(
    runs: Sequence["Standing"], comparison: "Verdict | None", shares: Sequence[str]
) -> str:
    parts = []
    for one in runs:
        counts = f"{figures.counted(one.predictions, 'prediction')}, {one.labeled:,} with a label"
        parts += [
            [wrapped("Run", f"{one.run}: {counts}")],
            ladder_lines(one.metric, one.metric in shares, one.ladder, one.gaps),
            finding_lines(one.findings),
            [wrapped("Next", one.advice)] * bool(one.advice),
        ]
    return blocks(*parts, [wrapped("A/B test", comparison.message)] if comparison else [])
