import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from rung.core.errors import RungError
from rung.training import checkpoint, runner
from rung.training.jobs import TrainContext
from tests.training.toy import Toy, assert_same_weights, awkward, dense, recipe

BUSY = recipe(ema=0.8, mixup=0.3, weight_noise=0.01, weight_decay=0.1, accumulate=2, patience=9)

KILLED = """
import os, signal, sys
from pathlib import Path
from rung.training.jobs import TrainContext
from rung.training import runner
from tests.training.test_checkpoint import BUSY, Toy, awkward

runner.CHECKPOINT_SECONDS = 0
toy, calls = Toy(BUSY, awkward), iter(range(14, -1, -1))
toy.network.register_forward_pre_hook(
    lambda *_: None if next(calls) else os.kill(os.getpid(), signal.SIGKILL)
)
toy.run(TrainContext(checkpoints=Path(sys.argv[1])))
"""


def assert_resumes_exactly(settings, folder):
    resumed = Toy(settings, awkward).run(TrainContext(checkpoints=folder))
    unbroken = Toy(settings, awkward).run()
    assert (resumed.status, resumed.history) == ("finished", unbroken.history)
    assert_same_weights(resumed.network, unbroken.network)


def saved_step(folder, settings):
    return checkpoint.read(folder / "toy.checkpoint", Toy(settings).job).header.step


@pytest.mark.parametrize(
    "changes",
    [{"optimizer": name} for name in ("sgd", "momentum", "rmsprop", "adamw")]
    + [{"precision": "mixed"}, {"patience": None, "ema": 0}],
)
def test_stopped_twice_and_resumed_equals_unbroken(changes, tmp_path):
    settings = BUSY.changed(**changes)
    for step in (3, 6):
        assert Toy(settings, awkward).stop_after(6, tmp_path).status == "interrupted"
        assert saved_step(tmp_path, settings) == step
    assert_resumes_exactly(settings, tmp_path)
    assert_resumes_exactly(settings, tmp_path)  # and again, now that it has finished


@pytest.mark.parametrize("count", [3, 7])
def test_a_stop_while_measuring_leaves_the_point_to_the_resume(count, tmp_path):
    stopped = Toy(BUSY, awkward).stop_after(count, tmp_path, in_training=False)
    assert (stopped.status, len(stopped.history)) == ("interrupted", count // 2)
    assert_resumes_exactly(BUSY, tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="There is no SIGKILL.")
def test_killed_and_resumed_equals_unbroken(tmp_path):
    root = Path(__file__).parents[2]
    child = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=root, check=False)
    assert child.returncode == -signal.SIGKILL
    assert saved_step(tmp_path, BUSY) == 5
    assert_resumes_exactly(BUSY, tmp_path)


def test_the_rate_found_survives_a_resume_with_the_same_optimiser(tmp_path, monkeypatch):
    settings, train_context = recipe(learning_rate=None), TrainContext(checkpoints=tmp_path)
    rate = Toy(settings).stop_after(5, tmp_path).job.recipe.learning_rate
    monkeypatch.setattr(runner, "find_rate", lambda *_: 0.123)
    assert Toy(settings).stop_after(2, tmp_path).job.recipe.learning_rate == rate != 0.123
    assert (
        Toy(settings.changed(optimizer="sgd")).run(train_context).job.recipe.learning_rate == 0.123
    )


@pytest.mark.parametrize(
    ("changes", "updates", "last_epoch"),
    [
        ({"learning_rate": 0.002}, 8, 4),
        ({"optimizer": "momentum", "ema": 0.5}, 8, 4),
        ({"batch_size": 16}, 16, 4),
        ({"epochs": 10}, 20, 7),
        ({"epochs": 2}, 4, 3),
    ],
)
def test_a_changed_recipe_goes_on_from_the_same_share(changes, updates, last_epoch, tmp_path):
    settings = recipe(schedule="constant")
    first = Toy(settings, awkward).stop_after(8, tmp_path)
    toy, modes = Toy(settings.changed(**changes), lambda: awkward(dropout=0)), []
    toy.network.register_forward_hook(lambda module, *_: modes.append(module.training))
    history = toy.run(TrainContext(checkpoints=tmp_path)).history
    assert sum(modes) == updates
    assert history[:1] == first.history
    assert [point.epoch for point in history] == list(range(1, last_epoch + 1))
    assert history[-1].learning_rate == toy.recipe.learning_rate


def test_another_network_or_other_examples_are_refused(tmp_path):
    Toy(recipe()).stop_after(2, tmp_path)
    for toy, message in [
        (Toy(recipe(), lambda: dense(8)), r"was \[16, 32\] and is now \[8, 32\]"),
        (Toy(recipe(), awkward), "was absent"),
        (Toy(recipe(), seed=1), "another seed or on other examples"),
        (Toy(recipe(), rows=100), "another seed or on other examples"),
    ]:
        with pytest.raises(RungError, match=message):
            toy.run(TrainContext(checkpoints=tmp_path))


def test_a_file_that_is_cut_short_or_foreign_is_refused(tmp_path):
    Toy(recipe()).stop_after(2, tmp_path)
    (path,) = tmp_path.iterdir()
    for spoil in (lambda: path.write_bytes(path.read_bytes()[:-9]), lambda: torch.save({}, path)):
        spoil()
        with pytest.raises(RungError, match=r"toy\.checkpoint: it is damaged"):
            Toy(recipe()).run(TrainContext(checkpoints=tmp_path))
