"""Runs, logs and exports of released formats open whole, and answer as they did."""

import json
import shutil
from pathlib import Path

import pytest

import rung
from rung.run.folder import FORMAT
from rung.training import devices
from tests.contract_fixtures import FIXTURES
from tests.made_images import small_module

HERE = Path(__file__).parent
ARCHIVES = sorted(HERE.glob("format-*/*.tar.xz"))


@pytest.fixture(autouse=True)
def float32_on_every_processor(monkeypatch):
    monkeypatch.setattr(devices, "_quick_bfloat16", lambda: False)


def assert_holds(found, expected):
    """Numbers may differ by rounding, and `found` may have more keys."""
    if isinstance(expected, dict):
        for key, own in expected.items():
            assert_holds(found[key], own)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    elif isinstance(expected, float):
        in_hundredths = round(expected, 2) == expected  # as boxes are written
        assert found == pytest.approx(expected, rel=1e-3, abs=0.011 if in_hundredths else 1e-3)
    else:
        assert found == expected


def test_every_fixture_has_a_run_of_the_current_format():
    stored = {one.name.split(".")[0] for one in HERE.glob(f"format-{FORMAT}/*")}
    assert stored >= {make.__name__ for make in FIXTURES}, "run python -m tests.stored.making"


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda one: f"{one.parent.name}-{one.name}")
def test_a_stored_run_opens_whole_and_answers_as_it_did(archive, tmp_path, caplog):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    expected, summary = (
        json.loads((tmp_path / name).read_text(encoding="utf-8"))
        for name in ("expected.json", "run/summary.json")
    )
    run = rung.load(tmp_path / "run", model=small_module() if "dataset" in archive.name else None)
    assert [(one.rung, one.error) for one in run.ladder] == [
        (one["rung"], one["error"]) for one in summary["ladder"]
    ]
    assert [one.message for one in run.findings] == [one["message"] for one in summary["findings"]]
    assert_holds(run.answer(expected["inputs"]), expected["answers"])
    assert "Using PyTorch" not in caplog.text, "its export was refused"
    assert summary["metric"] in run.report(tmp_path / "page.html").read_text(encoding="utf-8")
    (standing,), before = rung.feedback(tmp_path / "log.db", run).runs, expected["production"]
    assert (standing.predictions, standing.labeled) == (before["predictions"], before["labeled"])
    scores = {name: {"value": one.value} for name, one in standing.scores.items()}
    assert_holds(scores, {name: {"value": one["value"]} for name, one in before["scores"].items()})
