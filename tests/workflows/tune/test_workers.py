"""Workers that share a study in a PostgreSQL cluster of the test's own, on the loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import rung
from tests.made import sales, saved

PASSWORD, QUOTED = "hunter@2%", "hunter%402%25"
GIVEN = {"target": "sold", "hidden": [16], "epochs": 9, "folds": 0}
FLAGS = [word for key, value in GIVEN.items() for word in ("--set", f"{key}={value}")]


def programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(found):
        pytest.skip("PostgreSQL is not installed")
    return Path(next(filter(None, found))).resolve().parent


@pytest.fixture(scope="module")
def url():
    pytest.importorskip("psycopg")
    folder, user = programs(), "nobody" if os.getuid() == 0 else None  # It will not run as root.
    with TemporaryDirectory() as place, socket.socket() as free:

        def run(program, *words):
            command = [folder / program, "-D", f"{place}/data", *words]
            subprocess.run(command, user=user, cwd=place, check=True, stdout=subprocess.DEVNULL)

        Path(place, "password").write_text(PASSWORD)
        for path in (place, f"{place}/password") if user else ():
            shutil.chown(path, user)
        run("initdb", "-U", "rung", "-A", "scram-sha-256", "--pwfile=password", "-N", "-E", "UTF8")
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        run("pg_ctl", "start", "-w", "-t", "600", "-l", "log", "-o", options)
        try:
            yield f"postgresql://rung:{QUOTED}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def stored(url):
    """The study's trials, read without Optuna."""
    import psycopg

    with psycopg.connect(url) as connection, suppress(psycopg.errors.UndefinedTable):
        rows = connection.execute("select value_json from trial_user_attributes").fetchall()
        return [json.loads(text) for (text,) in rows]
    return []


def keys(trials):
    return [(one["worker"], one["round"], one["index"]) for one in trials]


def test_two_workers_share_a_search_and_a_killed_one_loses_nothing_that_had_ended(url):
    data = saved(sales(), Path("sales.csv"))
    command = [sys.executable, "-m", "rung", "tune", data, *FLAGS, "--trials", "5000"]
    command += ["--storage", url, "--out"]
    with Path("said").open("w") as said:
        victim, survivor = workers = [
            subprocess.Popen([*command, name], stdout=said, stderr=said) for name in ("a", "b")
        ]
        try:
            while len({one["worker"] for one in stored(url)}) < 2:
                assert victim.poll() is None and survivor.poll() is None, Path("said").read_text()
                time.sleep(0.2)
            victim.kill()
            victim.wait()
            before = keys(stored(url))
            while len(stored(url)) < len(before) + 3:
                assert survivor.poll() is None, Path("said").read_text()
                time.sleep(0.2)
            survivor.send_signal(signal.SIGINT)
            assert survivor.wait() == 130, Path("said").read_text()
        finally:
            for one in workers:
                one.kill()
                one.wait()
    found = rung.load("b").tuning
    assert len({one.worker for one in found.trials}) == 2
    assert set(before) < {one.key for one in found.trials}
    with pytest.raises(rung.RungError, match="keeps no password"):
        rung.tune(out="a", resume=True)
    for file in (one for one in Path().rglob("*") if one.is_file()):
        assert b"hunter" not in file.read_bytes(), file

    logged = Path("a/checkpoint/trials.jsonl").read_text().split("\n")[1:-1]
    run = rung.tune(out="a", resume=True, storage=url, trials=1)
    after = stored(url)
    assert len(set(keys(after))) == len(after) == len(run.tuning.trials)
    assert {key for line in logged for key in keys(json.loads(line))} <= set(keys(after))
    best = min(
        s["error"]
        for one in after
        for s in one["scores"]
        if one["status"] == "finished" and s["length"] == 1
    )
    assert run.tuning.error == best

    for change, words in [({"epochs": 8}, "differs in its epochs"), ({}, "differs in its data")]:
        with pytest.raises(rung.RungError, match=words):
            rung.tune(sales(seed=1), storage=url, study="sales", **GIVEN | change)


def test_a_wrong_password_is_refused_and_not_shown(url):
    with pytest.raises(rung.RungError, match="password authentication failed") as refusal:
        rung.tune(sales(60), storage=url.replace(QUOTED, "swordfish"), **GIVEN)
    assert "swordfish" not in str(refusal.value) and refusal.value.__cause__ is None
