"""The task of docs/new-task.md fulfils the contract of every task, with one row and one fixture."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import rung
from docs.examples.graph import GraphTask
from rung.tasks import TASKS
from tests import test_contract
from tests.contract_fixtures import UNREGULARISED, Fixture
from tests.made import saved

_OF_ALL_TASKS = "test_every_task_has_a_fixture"
globals().update(
    (name, value)
    for name, value in vars(test_contract).items()
    if (name.startswith("test_") and name != _OF_ALL_TASKS) or name in ("run", "prepared")
)


def graph(folder):
    """Paths and stars, with a few more edges at random."""
    rng, rows = np.random.default_rng(0), []
    for shape in ["path", "star"] * 30:
        size = rng.integers(6, 14)
        edges = [(node - 1 if shape == "path" else 0, node) for node in range(1, size)]
        edges += map(tuple, rng.integers(size, size=(2, 2)))
        rows.append((" ".join(f"n{a}-n{b}" for a, b in edges), shape))
    frame = pd.DataFrame(rows, columns=["edges", "shape"])
    (folder / "empty.csv").write_text("")
    torn = frame.assign(edges=frame["edges"].mask(frame.index == 7, "a-b b-"))
    return Fixture(
        task="graph",
        data=saved(frame, folder / "graphs.csv"),
        count=len(frame),
        some=lambda rows: frame.iloc[rows],
        settings={"task": "graph", "target": "shape", "hidden": [8, 8], "epochs": 4},
        overfit={"hidden": [32, 32], "epochs": 200} | UNREGULARISED,
        refused=[
            (folder / "empty.csv", "empty.csv"),
            (saved(torn, folder / "torn.csv"), "example 7 of .*torn.csv"),
        ],
    )


@pytest.fixture(scope="module", params=[graph])
def fixture(request, tmp_path_factory):
    with patch.dict(TASKS, graph=GraphTask):
        yield request.param(tmp_path_factory.mktemp("data"))


def test_the_order_of_edges_and_the_names_of_nodes_mean_nothing(run):
    found = run.predict(["a-b b-c c-d b-e", "4-1 2-3 1-0 2-1", "a-b b-c c-d d-e"])
    same, renamed, other = found["probability_star"]
    assert renamed == pytest.approx(same, abs=1e-5)
    assert other != pytest.approx(same, abs=1e-5)


def test_it_is_tuned_improved_and_compared(fixture):
    tuned = rung.tune(fixture.data, trials=2, **fixture.settings)
    assert len(tuned.tuning.trials) == 2
    stuck = rung.train(fixture.data, **fixture.settings | {"learning_rate": 1e-7, "epochs": 20})
    better = rung.improve(stuck, rounds=1)
    assert "learning_rate" in better.summary.improvement.steps[0].change
    assert len(rung.compare(tuned, stuck).pairs) == 1


@pytest.mark.parametrize("idle", [{"norm": "batch"}, {"mixup": 0.2}, {"flip": 0.5}])
def test_a_setting_without_effect_is_refused(fixture, idle):
    with pytest.raises(rung.RungError, match=f"The setting {next(iter(idle))}"):
        rung.train(fixture.data, **fixture.settings, **idle)
