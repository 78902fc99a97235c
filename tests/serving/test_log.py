"""The log, feedback, drift and the rung production."""

import json
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from threading import Event

import httpx
import numpy as np
import pandas as pd
import pytest

import rung
from rung.cli import main
from rung.serving import log as logs
from tests.serving.calling import YES, Client, refused, served, shoppers


def column(path, query):
    with closing(sqlite3.connect(path)) as database, database:
        return [row[0] for row in database.execute(query)]


@contextmanager
def command(*words):
    call = [sys.executable, "-m", "rung", "serve", *map(str, words), "--port", "0"]
    with subprocess.Popen(call, stderr=subprocess.PIPE, text=True) as process:
        try:
            urls = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in process.stderr)
            url = next(filter(None, urls))
            with Client(url[0]) as client:
                yield process, client, int(url[1])
        finally:
            process.kill()


def test_nothing_that_was_acknowledged_is_lost_on_a_kill(table, tmp_path):
    (rows, labels), path = shoppers(4), tmp_path / "log.db"
    predicted, labelled, enough = [], [], Event()

    def call(client):
        with suppress(httpx.TransportError):
            while True:
                predictions = client.predict(rows)["predictions"]
                predicted.extend(one["id"] for one in predictions)
                assert client.label(predictions, labels).status_code == 200
                labelled.extend(one["id"] for one in predictions)
                if len(labelled) > 200:
                    enough.set()

    with command(table.path, "--log", path) as (process, client, _), ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call, client) for _ in range(4)]
        enough.wait(60)
        process.kill()
        [one.result() for one in callers]
    assert rung.feedback(path).runs[0].labeled >= len(labelled) > 200
    assert set(predicted) <= set(column(path, "SELECT id FROM predictions"))
    assert set(labelled) <= set(column(path, "SELECT id FROM feedback"))
    with served(table, log=path) as client:
        assert client.post("/feedback", json={"id": predicted[0], "label": "No"}).status_code == 200


def test_sigterm_waits_for_a_body_that_is_half_sent_and_exits_with_0(table):
    body = json.dumps({"inputs": shoppers(1)[0]}).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    with command(table.path) as (process, client, port):
        with socket.create_connection(("127.0.0.1", port), 60) as line:
            line.sendall(head + body[:5])
            while "rung_requests_in_flight 2" not in client.get("/metrics").text:
                pass
            process.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                while True:
                    client.get("/health")
            line.sendall(body[5:])
            assert line.recv(100).startswith(b"HTTP/1.1 200")
        assert process.wait(60) == 0


def test_feedback_is_checked_and_taken_whole_or_not_at_all(table, tmp_path):
    with served(table, log=(path := tmp_path / "a b?#" / "log.db")) as client:
        first, second = client.predict(shoppers(2)[0])["predictions"]
        refused(client.label([first, {"id": "' OR 1 --"}], ["No", "No"]), 404, "no prediction")
        refused(client.label([first, second], ["No", "Maybe"]), 422, '"new": true')
        for bad in ({"id": first["id"]}, {"id": 1, "label": "No"}, [3], {**first, "label": "No"}):
            refused(client.post("/feedback", json=bad), 422, "Feedback is")
        assert column(path, "SELECT count(*) FROM feedback") == [0]
        assert client.label([first, second], [YES, "Maybe"], new=True).status_code == 200
        assert client.label([first], [" no"]).status_code == 200
        error = client.get("/ladder").json()["ladder"][-1]["error"]
    assert error == (1 + (first["prediction"] != "No")) / 2
    assert path.stat().st_mode & 0o077 == 0
    rung.feedback(path, out=tmp_path / "new.csv")
    assert list(pd.read_csv(tmp_path / "new.csv")["sold"]) == ["No", "Maybe"]
    assert (tmp_path / "new.csv").stat().st_mode == path.stat().st_mode
    path.chmod(0o640)
    assert rung.feedback(path, out=tmp_path / "new.csv").written == 2
    assert (tmp_path / "new.csv").stat().st_mode == path.stat().st_mode
    (tmp_path / "mine.csv").write_text("size,sold\n1,No\n")
    for out, words in (("mine.csv", "rung did not make it"), ("new.zip", "end its name")):
        with pytest.raises(rung.RungError, match=words):
            rung.feedback(path, out=tmp_path / out)


def test_a_prediction_that_cannot_be_logged_is_not_acknowledged(
    table, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(logs, "_PATIENCE", 0.01)
    with served(table, log=tmp_path / "log.db") as client:
        with closing(sqlite3.connect(tmp_path / "log.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            refused(client.post("/predict", json={"inputs": shoppers(1)[0]}), 503, "cannot write")
        client.predict(shoppers(1)[0])
    assert column(tmp_path / "log.db", "SELECT count(*) FROM predictions") == [1]
    assert "Requests fail until" in caplog.text


def test_a_file_that_is_no_log_for_this_run_is_refused_and_left_alone(table, images, tmp_path):
    (tmp_path / "text.db").write_text("size,colour\n" * 100)
    column(tmp_path / "other.db", "CREATE TABLE mine (x)")
    for name, run in (("newer.db", table), ("images.db", images)):
        with served(run, log=tmp_path / name):
            pass
    column(tmp_path / "newer.db", f"PRAGMA user_version = {logs.FORMAT + 1}")
    causes = {
        "text": "not a database",
        "other": "not a log",
        "newer": "Upgrade",
        "images": "of its own",
    }
    for name, words in causes.items():
        before = (path := tmp_path / f"{name}.db").read_bytes()
        with pytest.raises(rung.RungError, match=words):
            rung.serve(table, log=path, port=0, wait=False)
        with pytest.raises(rung.RungError, match=words):
            rung.feedback(path, table)
        assert path.read_bytes() == before
    with pytest.raises(rung.RungError, match="There is no log"):
        rung.feedback(tmp_path / "absent.db")


def test_the_same_weights_at_another_threshold_are_another_run(table, tmp_path):
    other = shutil.copytree(table.path, tmp_path / "other")
    manifest = json.loads((other / "run.json").read_text())
    manifest["decision"]["rules"][0]["threshold"] = 0.9
    (other / "run.json").write_text(json.dumps(manifest))
    with served(table, log="log.db") as client:
        client.predict(shoppers(3)[0])
    counts = [rung.feedback("log.db", run).runs[0].predictions for run in (table, other)]
    assert counts == [3, 0]


def test_a_server_that_cannot_listen_leaves_the_log_alone(table, poor_table):
    with served(table, log="log.db") as client, pytest.raises(rung.RungError, match="listen"):
        rung.serve(poor_table, log="log.db", port=client.server.port)
    assert rung.feedback("log.db").runs[0].run == str(table.path)


def test_a_late_label_for_an_earlier_run_counts_for_that_run(table, poor_table, tmp_path):
    (rows, labels), path = shoppers(50), tmp_path / "log.db"
    with served(poor_table, log=path) as client:
        predictions = client.predict(rows)["predictions"]
    with served(table, log=path) as client:
        assert client.label(predictions, labels).status_code == 200
        assert client.get("/ladder").json()["labeled"] == 0
    wrong = np.mean(
        [one["prediction"] != label for one, label in zip(predictions, labels, strict=True)]
    )
    assert rung.feedback(path, poor_table).runs[0].ladder[-1].error == pytest.approx(wrong)


@pytest.mark.parametrize("log", [None, "log.db"])
def test_drift_names_the_input_that_moved_and_is_quiet_otherwise(table, log):
    rows, _ = shoppers(500)
    with served(table, log=log) as client:
        assert client.get("/drift").json()["examples"] == 0
        client.predict(rows)
        quiet = client.get("/drift").json()
        client.predict([row | {"size": row["size"] + 2} for row in rows])
        moved = client.get("/drift?last=500").json()
    assert (quiet["examples"], quiet["findings"], moved["examples"]) == (500, [], 500)
    assert [one["name"] for one in moved["inputs"] if one["shifted"]] == ["size"]
    assert "prediction" in [one["name"] for one in moved["outputs"] if one["shifted"]]
    assert [one["kind"] for one in moved["findings"]] == ["shift", "shift"]


@pytest.mark.parametrize("flipped", [0, 150])
def test_feedback_gives_the_rung_production(table, tmp_path, flipped, monkeypatch, capsys):
    rows, labels = shoppers(500)
    labels[:flipped] = [{YES: "No", "No": YES}[one] for one in labels[:flipped]]
    with served(table, log=tmp_path / "log.db") as client:
        predictions = client.predict(rows)["predictions"]
        client.label(predictions, labels)
        found = client.get("/ladder").json()
    wrong = np.mean(
        [one["prediction"] != label for one, label in zip(predictions, labels, strict=True)]
    )
    *_, test, production = found["ladder"]
    assert (production["rung"], production["examples"]) == ("production", 500)
    assert production["low"] <= production["error"] == pytest.approx(wrong)
    assert found["gaps"][-1]["value"] == pytest.approx(wrong - test["error"])
    kinds = [(one["kind"], one["severity"]) for one in found["findings"]]
    assert kinds == [("production-gap", "problem")] * bool(flipped)

    monkeypatch.setattr(sys, "argv", ["rung", "feedback", str(tmp_path / "log.db"), "--strict"])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == (3 if flipped else 0)
    assert re.search(rf"production +{100 * wrong:.1f}", capsys.readouterr().out)
