import io
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import rung
from tests.made import sales, saved

QUICK = ["--set", "trials=1", "--set", "hidden=[32]", "--set", "epochs=30"]


def test_train_predict_evaluate_and_report(call):
    data = saved(sales(), Path("sales.csv"))
    flags = ["--target", "sold", "--drop", "noise", "--human-error", "0.01", "--seed", "3"]
    code, out, err = call("train", data, *flags, *QUICK, "--json")
    summary = json.loads(out)
    assert code == 0
    assert summary == json.loads(Path("runs/sales/summary.json").read_text())
    assert (summary["task"], summary["run"], summary["metric"]) == (
        "table",
        "runs/sales",
        "accuracy",
    )
    assert summary["scores"]["test"]["accuracy"].keys() == {"value", "low", "high"}
    assert summary["ladder"][0] == {
        "rung": "human",
        "error": 0.01,
        "low": 0.01,
        "high": 0.01,
        "examples": 0,
    }
    assert "\r" not in err and "\x1b" not in err

    code, out, _ = call("predict", "runs/sales", data, "--keep", "sold")
    table = pd.read_csv(io.StringIO(out))
    code, out, _ = call("evaluate", "runs/sales", data, "--json")
    expected = (table.sold == table.prediction).mean()
    assert json.loads(out)["scores"]["accuracy"]["value"] == pytest.approx(expected)
    assert f"{expected:.1%}" in call("evaluate", "runs/sales", data)[1]

    call("predict", "runs/sales", data, "--out", "out.jsonl")
    assert list(pd.read_json("out.jsonl", lines=True).prediction) == list(table.prediction)
    assert call("report", "runs/sales", "--out", "again.html")[0] == 0
    assert Path("again.html").read_bytes() == Path("runs/sales/report.html").read_bytes()


def test_flags_win_over_the_file(call):
    Path("a.toml").write_text('target = "sold"\nseed = 1\ntrials = 3\nfolds = 0')
    call("train", saved(sales(), Path("a.csv")), "--config", "a.toml", "--seed", "2", *QUICK)
    settings = json.loads(Path("runs/a/run.json").read_text())["settings"]
    assert (settings["seed"], settings["trials"], settings["folds"]) == (2, 1, 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "absent.csv", "--target", "y"], "absent.csv"),
        (["train"], "Give the data"),
        (["train", "a.csv", "--set", "epoch=3"], "'epochs'"),
        (["train", "a.csv", "--set", "out=x"], "no setting 'out'"),
        (["train", "a.csv", "--set", "epochs"], "NAME=VALUE"),
        (["train", "a.csv", "--seed", "x"], "seed cannot be"),
        (["train", "a.csv", "--resume"], "unfinished"),
        (["train", "a.csv", "--tagret", "y"], "--target"),
        (["train", "a.csv", "--learning-rate", "3"], "--set learning_rate="),
        (["predict", "nowhere", "a.csv"], "not a run"),
    ],
)
def test_faults_of_the_call_exit_with_2(call, words, message):
    code, out, err = call(*words)
    assert (code, out) == (2, "")
    assert message in err


def test_running_out_of_memory_is_no_traceback(call, monkeypatch):
    monkeypatch.setattr("rung.api.verbs.check", lambda *_, **__: bytearray(2**60))
    code, _, err = call("check", "a.csv")
    assert code == 2 and "out of memory" in err


def test_the_demo_learns_digits(call):
    code, out, _ = call("demo", "--json")
    assert code == 0
    assert json.loads(out)["scores"]["test"]["accuracy"]["value"] > 0.95
    assert call("predict", "runs/digits", "runs/demo-data/digits.csv", "--out", "a.csv")[0] == 0


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rung", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--human-error" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas"}


def test_a_killed_process_resumes_to_the_unbroken_result():
    data = saved(sales(2000), Path("sales.csv"))
    flags = ["--target", "sold", "--set", "trials=4", "--set", "epochs=20", "--out", "killed"]
    with subprocess.Popen([sys.executable, "-m", "rung", "train", data, *flags]) as process:
        while process.poll() is None and not list(Path("killed").glob("checkpoint/*.safetensors")):
            time.sleep(0.01)
        process.kill()
    assert not Path("killed/run.json").exists()
    resumed = rung.train(out="killed", resume=True)
    assert resumed.scores == rung.train(data, "sold", trials=4, epochs=20).scores


def test_a_missed_requirement_or_a_strict_problem_exits_with_3(call):
    frame = sales(1000)
    data = saved(frame, Path("a.csv"))
    assert call("train", data, "--target", "sold", *QUICK, "--require", "size_mb<1e-6")[0] == 3
    assert call("check", data, "--target", "sold", "--strict")[0] == 0
    leaky = saved(noisy_copy(frame), Path("leaky.csv"))
    code, out, _ = call("check", leaky, "--target", "sold", "--strict", "--json")
    assert (code, json.loads(out)["findings"][0]["kind"]) == (3, "leakage")
    assert call("check", leaky, "--target", "sold")[0] == 0


def noisy_copy(frame):
    return frame.drop(columns="size").assign(invoice=frame.sold.map({"Yes": "sent", "No": "none"}))


def test_improve_prints_its_steps(call):
    data = saved(sales(), Path("sales.csv"))
    faulty = [*QUICK, "--set", "init=zeros", "--set", "folds=0"]
    assert "rung improve runs/sales\n" in call("train", data, "--target", "sold", *faulty)[1]
    code, out, _ = call("improve", "runs/sales", "--rounds", "1", "--budget", "10m")
    assert code == 0
    assert re.search(r"symmetric-init +unset init=zeros +\d+\.\d% +\d+\.\d% +kept", out)
    assert rung.load("runs/sales-improved").summary.improvement.steps[0].kept
    assert call("improve", "runs/sales", "--rounds", "0")[0] == 2
