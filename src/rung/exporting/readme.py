"""The page that tells a programmer how to use one export."""

import textwrap
from collections.abc import Iterator, Sequence

from rung.core.graphs import Processing
from rung.exporting.record import Checked

_WIDTH = 100


def readme(task: str, graphs: Sequence[Checked], outside: Processing) -> str:
    """The Markdown of an export's README: preprocessing, the graphs, and post-processing."""
    opening = (
        "Any ONNX runtime runs the graphs. Your program takes the steps before and after them. A "
        "name in those steps is a file in this folder, an input or output of a graph, or a key of "
        "`facts` in `export.json`."
    )
    blocks = [f"# A model of rung's task `{task}`", textwrap.fill(opening, _WIDTH)]
    blocks += ["## Before", _numbered_list(outside.before), "## The graphs"]
    blocks += ["\n".join(_graph_lines(graph)) for graph in graphs]
    return "\n\n".join([*blocks, "## After", _numbered_list(outside.after)]) + "\n"


def _numbered_list(steps: Sequence[str]) -> str:
    return "\n".join(
        textwrap.fill(f"{number}. {step}", _WIDTH, subsequent_indent="   ", break_on_hyphens=False)
        for number, step in enumerate(steps, 1)
    )


def _graph_lines(graph: Checked) -> Iterator[str]:
    limits = "".join(f" `{axis}` is at most {most:,}." for axis, most in graph.limits.items())
    yield f"`{graph.file}` was {graph.agreement}.{limits}\n"
    yield from (f"    in   {port}" for port in graph.inputs)
    yield from (f"    out  {port}" for port in graph.outputs)
