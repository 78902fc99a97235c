"""What ``export.json`` holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT = 1


@dataclass(frozen=True)
class Port:
    """An input or an output. A dimension that may vary is a name or a formula."""

    name: str
    type: str
    shape: tuple[int | str | None, ...]

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {self.type} [{sizes}]"


@dataclass(frozen=True)
class Checked:
    """An exported graph, as it was checked against PyTorch.

    ``difference`` is the largest from PyTorch, as a share of an output's size where that is over
    one. ``limits`` has the most that an axis may measure.
    """

    file: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    limits: dict[str, int]
    difference: float

    @property
    def agreement(self) -> str:
        return f"within {self.difference:.0e} of PyTorch" if self.difference else "equal to PyTorch"


@dataclass(frozen=True)
class Description:
    """The contents of ``export.json``.

    ``fingerprint`` is the digest of the run, and ``files`` has each one's SHA-256.

    A program takes the steps ``before`` and ``after`` itself, with the help of ``facts``.
    """

    format: int
    task: str
    fingerprint: str
    opset: int
    graphs: tuple[Checked, ...]
    before: tuple[str, ...]
    after: tuple[str, ...]
    facts: dict[str, Any]
    files: dict[str, str]


@dataclass(frozen=True, repr=False)
class Export(Description):
    """What ``rung.export`` returns: all of ``export.json``, and the folder."""

    path: Path

    def __repr__(self) -> str:
        lines = []
        for graph in self.graphs:
            lines.append(f"{self.path / graph.file}, {graph.agreement}")
            lines += [f"  in   {port}" for port in graph.inputs]
            lines += [f"  out  {port}" for port in graph.outputs]
        lines += ["", f"What a program must do around that: {self.path / 'README.md'}"]
        return "\n".join(lines)
