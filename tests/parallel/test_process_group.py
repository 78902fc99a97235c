"""Two processes under torchrun, against one."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import rung
from rung.cli import main
from rung.training import checkpoint
from rung.training.distributed import ProcessGroup, fresh_prefix
from tests.made import sales, saved
from tests.parallel.launching import torchrun
from tests.parallel.scenes import IN_THE_LOOP, LOOP_FIXTURES, TOYS, outcome

EXACT = ["table_in_the_loop", "images", "dataset", "text", "text_in_order", "tag", "language_model"]
EXACT += ["translate", "bengio", "audio", "images_fine_tuned"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    done = torchrun(folder := tmp_path_factory.mktemp("team"), "-m", "tests.parallel.scenes")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return [torch.load(folder / f"rank-{rank}" / "found.pt") for rank in range(2)]


def assert_alike(one, other, tolerance=1e-5):
    assert (one["status"], one["rate"]) == (other["status"], other["rate"])
    torch.testing.assert_close(one["weights"], other["weights"], rtol=0, atol=tolerance)
    histories = (np.array(each["history"], float) for each in (one, other))
    np.testing.assert_allclose(*histories, rtol=10 * tolerance)


@pytest.mark.parametrize("name", TOYS)
def test_a_job_ends_as_in_one_process(found, name):
    assert_alike(found[0][name], outcome(TOYS[name]().run()))
    assert found[1][name]["status"] == found[0][name]["status"]
    assert (found[0][name]["status"] == "diverged") == (name == "diverged")


@pytest.mark.parametrize("name", [make.__name__ for make in LOOP_FIXTURES])
def test_every_task_of_the_loop_keeps_the_ranks_in_step(found, name):
    leader, follower = (each[name]["together"] for each in found)
    assert leader["status"] == "finished"
    torch.testing.assert_close(leader["weights"], follower["weights"], rtol=0, atol=0)


@pytest.mark.parametrize("name", EXACT)
def test_a_mean_over_rows_or_tokens_gives_the_weights_of_one_process(found, name):
    assert_alike(found[0][name]["together"], found[1][name]["alone"])


def test_one_ranks_stop_is_everyones_and_the_leaders_checkpoint_resumes_all(found):
    for each in found:
        assert (each["stopped"]["status"], each["stopped"]["heard"]) == ("interrupted", True)
    assert_alike(found[0]["resumed"], found[0]["unbroken"], tolerance=0)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("other data", "Process 1 on .* other data"),
        ("missing data", "Process 1 on .*only-here.csv"),
        ("bad target", "^(?!Process).*'absent'"),
        ("unsendable", "top level"),
    ],
)
def test_the_leader_names_what_is_wrong_on_any_rank(found, name, words):
    with pytest.raises(rung.RungError, match=words):
        raise rung.RungError(found[0][name])


@pytest.mark.parametrize("name", ["on the engine", "fine-tuned", "on a budget"])
def test_the_leader_alone_stores_a_whole_run(folder, found, name):
    assert found[0][name] is None
    assert not rung.load(folder / "rank-0" / name).summary.interrupted
    assert not (folder / "rank-1" / name).exists()


def test_the_engine_gives_the_same_bits_as_without_torchrun(folder):
    alone = rung.train(sales(120), target="sold", trials=2, epochs=2, hidden=[8], device="cpu")
    weights = (run / "weights.safetensors" for run in (alone.path, folder / "rank-0/on the engine"))
    torch.testing.assert_close(*map(load_file, weights), rtol=0, atol=0)


def test_a_killed_job_resumes_to_the_weights_of_one_process(tmp_path):
    data, settings = saved(sales(120), tmp_path / "sales.csv"), IN_THE_LOOP | {"epochs": 4}
    flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    killed = torchrun(tmp_path, "-m", "tests.parallel.scenes", "train", data, *flags)
    assert killed.returncode != 0
    (path,) = tmp_path.glob("runs/*/checkpoint/*.checkpoint")
    assert checkpoint.HEADER.validate_json(header_of(path)).step == 9

    resumed = torchrun(tmp_path, "-m", "rung", "train", "--resume", "--json")
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stderr.count("Task: table") == 1
    assert "Warning" not in resumed.stderr
    (run,) = tmp_path.glob("runs/*")
    assert json.loads(resumed.stdout)["run"] == "runs/sales"
    assert (run / "report.html").exists() and not (run / "checkpoint").exists()
    weights = (one / "weights.safetensors" for one in (run, rung.train(data, **settings).path))
    torch.testing.assert_close(*map(load_file, weights), rtol=0, atol=1e-4)


def header_of(path):
    with safe_open(path, framework="pt") as file:
        return file.metadata()[checkpoint.KEY]


def test_each_restart_meets_under_a_new_prefix():
    store, prefixes = torch.distributed.HashStore(), set()
    store.set("rung/token/2", "of a process that has died")
    for _ in range(3):
        with ThreadPoolExecutor(3) as pool:
            (agreed,) = set(pool.map(lambda rank: fresh_prefix(store, rank, 3), range(3)))
        prefixes.add(agreed)
    assert len(prefixes) == 3


def test_other_commands_refuse_torchrun(monkeypatch, capsys):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(sys, "argv", ["rung", "tune", "sales.csv"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "Run rung tune without torchrun" in capsys.readouterr().err


def test_each_process_takes_a_gpu_of_its_own(monkeypatch):
    taken, process_group = [], ProcessGroup(rank=5, size=8)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    process_group.set_device("cuda")
    assert taken == [1]
    for device in ("cuda:0", "mps"):
        with pytest.raises(rung.RungError, match="cannot share"):
            process_group.set_device(device)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    with pytest.raises(rung.RungError, match="--nproc-per-node 4"):
        process_group.set_device("cuda")
