import errno
import json
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import rung
from rung import RungError
from rung.run import folder
from rung.run.journal import Journal
from rung.workflows.predict.inference import Predictor
from tests.made import QUICK, sales, saved
from tests.run.killing import copied_before

SEARCH = {"target": "sold", "trials": 6, "folds": 0, "epochs": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return rung.train(saved(sales(), folder / "sales.csv"), "sold", out=folder / "run", **QUICK)


def contents(path):
    return {one.name: one.read_bytes() for one in path.iterdir() if one.is_file()}


@pytest.fixture
def stopped(on_progress):
    def interrupt(label, done, total):
        if done == 2 and label == "Trying recipes":
            signal.raise_signal(signal.SIGINT)

    with on_progress(interrupt):
        return rung.train(saved(sales(), Path("sales.csv")), **SEARCH | {"epochs": 200})


def test_a_run_holds_only_data_and_says_what_made_it(run):
    suffixes = {one.suffix for one in run.path.iterdir()}
    assert suffixes <= {".json", ".parquet", ".safetensors", ".toml", ".html", ".csv"}
    manifest = json.loads((run.path / "run.json").read_text())
    assert manifest["format"] == 1
    assert manifest["settings"]["learning_rate"] == QUICK["learning_rate"]
    assert {"rung", "torch", "python"} <= manifest["versions"].keys()


def test_the_saved_settings_replay_a_budget():
    timed = rung.train(sales(), "sold", budget="1s", folds=0)
    replayed = rung.train(sales(), config=timed.path / "settings.toml")
    assert replayed.scores == timed.scores


def test_each_run_gets_a_new_folder_and_none_is_written_over(run):
    data = saved(sales(), Path("my sales.v2.csv"))
    paths = [rung.train(data, "sold", **QUICK).path.as_posix() for _ in range(2)]
    assert paths == ["runs/my-sales", "runs/my-sales-2"]
    before = contents(run.path)
    for out, words in ((run.path, "already holds a run"), (".", "other files"), (data, "Cannot")):
        with pytest.raises(RungError, match=words):
            rung.train(data, "sold", out=out)
    assert contents(run.path) == before


def test_a_full_disk_is_refused_before_training(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(RungError, match="is full"):
        rung.train(sales(), "sold", out="here")
    assert not Path("here").exists()


def test_a_disk_that_fills_leaves_the_earlier_model_whole(stopped, monkeypatch):
    before, write = contents(stopped.path), Path.write_bytes

    def filling(path, content):
        if "history" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(RungError, match=r"No space left.*rung train --resume --out runs/sales"):
        rung.train(resume=True)
    assert contents(stopped.path) == before


def test_a_kill_between_two_files_leaves_a_folder_that_says_how_to_go_on(run):
    data = run.path.parent / "sales.csv"
    with (
        copied_before("replace", "start.json", "whole", "early"),
        copied_before("replace", "run.json", "whole", "late"),
    ):
        rung.train(data, "sold", out="whole", **QUICK)
    with pytest.raises(RungError, match="rung train --resume --out late"):
        rung.load("late")
    with pytest.raises(RungError, match="Make one with rung train"):
        rung.load("early")
    shutil.copytree("late", "bare", ignore=shutil.ignore_patterns("checkpoint"))  # as of improve
    again = [rung.train(data, "sold", out=out, **QUICK) for out in ("early", "bare")]
    for one in (*again, rung.train(out="late", resume=True)):
        assert contents(one.path).keys() == contents(run.path).keys()
        assert contents(one.path)[folder.WEIGHTS] == contents(run.path)[folder.WEIGHTS]


def test_a_checkpoint_folder_of_the_users_own_is_not_taken_for_a_run():
    Path("mine/checkpoint").mkdir(parents=True)
    Path("mine/checkpoint/model.pt").write_text("")
    with pytest.raises(RungError, match="other files"):
        rung.train(sales(), "sold", out="mine", resume=True)


def test_a_stored_run_keeps_the_defaults_that_it_was_made_with(run):
    shutil.copytree(run.path, "older")
    manifest = json.loads(Path("older/run.json").read_text())
    width = manifest["defaults"]["beam_width"] = manifest["defaults"]["beam_width"] + 3
    Path("older/run.json").write_text(json.dumps(manifest))
    assert Predictor.of(folder.read("older"), None, {}).settings.beam_width == width
    assert folder.read(run.path).manifest.settings == manifest["settings"]


def test_a_folder_of_runs_names_them(run):
    with pytest.raises(RungError, match=f"Name one: '{run.path}'"):
        rung.load(run.path.parent)


def test_ctrl_c_keeps_the_best_so_far_and_resumes_to_the_unbroken_result(stopped):
    assert stopped.summary.interrupted
    assert stopped.evaluate(sales(seed=1)).scores["accuracy"].value > 0.9
    with pytest.raises(RungError, match="--resume"):
        rung.train("sales.csv", out=stopped.path, **SEARCH)
    resumed = rung.train(resume=True)
    unbroken = rung.train("sales.csv", **SEARCH | {"epochs": 200})
    assert resumed.path == stopped.path
    assert (resumed.summary.interrupted, resumed.scores) == (False, unbroken.scores)


def test_a_change_on_resuming_is_used_and_recorded(stopped):
    with pytest.raises(RungError, match="another seed"):
        rung.train(resume=True, seed=5)
    resumed = rung.train(resume=True, learning_rate=0.00123)
    assert "learning_rate" in resumed.summary.changes[0]
    rates = [trial.settings["learning_rate"] for trial in resumed.summary.trials]
    assert 0 < rates.count(0.00123) <= 4
    with pytest.raises(RungError, match="has finished"):
        rung.train(out=resumed.path, resume=True, learning_rate=0.5)


def test_a_run_begun_before_a_setting_existed_goes_on_as_it_began(stopped):
    path = stopped.path / "checkpoint" / "start.json"
    assert "na_values" not in Journal(stopped.path).started().settings
    start = json.loads(path.read_text())
    del start["known"]
    path.write_text(json.dumps(start))
    settings = folder.read(rung.train(resume=True).path).manifest.settings
    assert (settings["na_values"], settings["unescape"]) == ([], False)


def test_resuming_on_changed_data_is_refused(stopped):
    saved(sales(seed=1), Path("sales.csv"))
    with pytest.raises(RungError, match="data has changed"):
        rung.train(resume=True)


@pytest.mark.parametrize("name", ["run.json", "summary.json", "weights.safetensors"])
def test_a_damaged_file_is_named(run, name):
    shutil.copytree(run.path, "copy")
    path = Path("copy", name)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(RungError, match=name):
        rung.load("copy").evaluate(sales())


def test_a_later_format_is_refused(run):
    Path("run.json").write_text('{"format": 99}')
    with pytest.raises(RungError, match="Upgrade"):
        rung.load(".")
    Path("later/checkpoint").mkdir(parents=True)
    Path("later/checkpoint/start.json").write_text('{"format": 99}')
    with pytest.raises(RungError, match="Upgrade"):
        rung.train(out="later", resume=True)


def test_tensorboard_has_the_curves_of_engine_jobs():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = rung.train(sales(), "sold", tensorboard=True, **QUICK)
    points = EventAccumulator(str(run.path / "tensorboard/trial-1")).Reload().Scalars("loss/train")
    assert points[-1].value < points[0].value / 2
