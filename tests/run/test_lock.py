import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rung
from rung import RungError
from tests.made import QUICK, sales, saved

HOLD = (
    "import sys, filelock; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(); input()"
)


def test_a_live_run_is_neither_trained_over_nor_said_to_need_resuming(on_progress):
    data, refusals = saved(sales(), Path("sales.csv")), []
    calls = (
        lambda: rung.train(data, "sold", out="runs/sales", **QUICK),
        lambda: rung.train(resume=True),
        lambda: rung.tune(data, "sold", out="runs/sales"),
        lambda: rung.load("runs/sales"),
    )

    def intrude(label, done, total):
        if Path("runs/sales/checkpoint/start.json").exists() and not refusals:
            for call in calls:
                with pytest.raises(RungError, match="still writing") as refusal:
                    call()
                refusals.append(str(refusal.value))

    with on_progress(intrude):
        run = rung.train(data, "sold", **QUICK)
    assert len(refusals) == len(calls)
    assert not any("--resume" in message for message in refusals)
    assert not list(run.path.glob(".*"))


def test_the_lock_of_a_killed_process_holds_nobody_up():
    run = rung.train(saved(sales(), Path("sales.csv")), "sold", **QUICK)
    command = [sys.executable, "-u", "-c", HOLD, str(run.path / ".rung.lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(RungError, match="still writing"):
            rung.diagnose(run)
        holder.kill()
    assert rung.train(out=run.path, resume=True).ladder == run.ladder


@pytest.mark.parametrize("on_ctrl_c", [signal.default_int_handler, signal.SIG_IGN])
def test_sigterm_stores_the_best_so_far_even_if_it_comes_twice(on_progress, on_ctrl_c):
    def terminate(label, done, total):
        if done == 2 and label == "Trying recipes":
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)

    before = signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        with on_progress(terminate), pytest.raises(SystemExit, match="143"):
            rung.train(sales(), "sold", out="run", trials=6, folds=0, epochs=200)
    finally:
        signal.signal(signal.SIGINT, before)
    assert rung.load("run").summary.interrupted
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
