"""One trial of the diagnosis, its result, and how results are counted."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from rung.core.records import Finding

T = TypeVar("T")


@dataclass(frozen=True)
class Case:
    """``fault`` is the kind of finding that was planted, or ``None`` for a healthy case.

    ``twin`` is another kind that is as true of the same fault, and may stand before it. Where
    rung has ``mended`` the fault by itself, a note is the right report.
    """

    name: str
    fault: str | None
    data: str
    run: Callable[[], Sequence[Finding]]
    twin: str = ""
    mended: bool = False


@dataclass(frozen=True)
class Result:
    findings: tuple[Finding, ...]
    seconds: float


def cached(folder: Path, name: str, kind: type[T], compute: Callable[[], T]) -> T:
    path, adapter = folder / (re.sub(r"[^\w.+-]+", "_", name) + ".json"), TypeAdapter(kind)
    if not path.exists():
        text = adapter.dump_json(compute(), indent=1)
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
    return adapter.validate_json(path.read_bytes())


def result_of(case: Case, folder: Path) -> Result:
    def compute() -> Result:
        began = time.process_time()
        return Result(tuple(case.run()), time.process_time() - began)

    return cached(folder, f"{case.name} {case.data}", Result, compute)


def verdict(case: Case, result: Result) -> dict[str, Any]:
    """A note counts as ``mentioned``, and as ``found`` only if the fault was mended."""
    findings = result.findings
    own = [one for one in findings if one.kind == case.fault]
    found = any(one.severity != "note" or case.mended for one in own)
    return {
        "case": case.name,
        "data": case.data,
        "fault": case.fault,
        "mentioned": bool(own),
        "found": found,
        "first": found and findings[0].kind in (case.fault, case.twin),
        "first itself": found and findings[0].kind == case.fault,
        "problem": any(one.severity == "problem" for one in findings),
        "warning": any(one.severity != "note" for one in findings),
        "findings": [f"{one.kind} ({one.severity})" for one in findings],
        "seconds": round(result.seconds, 2),
    }


def counted(verdicts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    def sums(chosen: list[dict[str, Any]], *keys: str) -> dict[str, int]:
        return {"cases": len(chosen)} | {key: sum(one[key] for one in chosen) for key in keys}

    planted = [one for one in verdicts if one["fault"]]
    keys = ("mentioned", "found", "first", "first itself")
    return {
        "planted": sums(planted, *keys),
        "healthy": sums([one for one in verdicts if not one["fault"]], "problem", "warning"),
        "kinds": {
            kind: sums([one for one in planted if one["fault"] == kind], *keys)
            for kind in dict.fromkeys(one["fault"] for one in planted)
        },
        "cases": list(verdicts),
    }
