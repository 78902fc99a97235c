"""What the two processes of `test_process_group.py` go through. One launch serves many tests.

Each rank works in a folder of its own, as on a machine of its own, and leaves its results there.
"""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from rung.core.errors import RungError
from rung.nets.own import OWN
from rung.settings import Settings
from rung.settings.recipe import Augmentation
from rung.task import Sources
from rung.training import runner
from rung.training.distributed import join_process_group
from rung.training.jobs import Job, TrainContext
from rung.workflows.train.pipeline import fit_in
from rung.workflows.train.preparation import prepare
from rung.workflows.train.workers import worker_loop
from tests import contract_fixtures, made_sounds
from tests.made import sales, saved
from tests.training.toy import Toy, awkward, recipe

CALM = dict.fromkeys((*Augmentation.model_fields, "dropout", "token_dropout", "mixup", "ema"), 0)
CALM |= made_sounds.STILL | {"optimizer": "momentum", "learning_rate": 0.01, "patience": None}
CALM |= {"precision": "float32", "norm": "layer", "batch_size": 7, "epochs": 1, "frozen": False}
IN_THE_LOOP = {"target": "sold", "device": "cpu", "norm": "layer", "dropout": 0, "hidden": [8]}
IN_THE_LOOP |= {"trials": 1, "folds": 0, "batch_size": 13, "precision": "float32"}
TOYS = {
    "uneven": lambda: Toy(recipe(batch_size=15), rows=50),
    "fewer rows than ranks need": lambda: Toy(recipe(batch_size=16), rows=35),
    "accumulated": lambda: Toy(recipe(batch_size=9, accumulate=3, clip_norm=0.5, ema=0.9)),
    "rate found": lambda: Toy(recipe(learning_rate=None, optimizer="sgd", epochs=1)),
    "patient": lambda: Toy(recipe(epochs=200, patience=2), scrambled=True),
    "diverged": lambda: Toy(recipe(optimizer="sgd", learning_rate=1e12, epochs=1e5)),
}


def bengio(folder):
    fixture = contract_fixtures.vectors(folder)
    return replace(fixture, settings={"task": "vectors", "model": "bengio", "min_count": 2})


ELSEWHERE = ("table", "vectors", "images_through_an_encoder")
LOOP_FIXTURES = [one for one in contract_fixtures.FIXTURES if one.__name__ not in ELSEWHERE]
LOOP_FIXTURES.append(bengio)


def outcome(trained):
    history = [(one.epoch, one.train_loss, one.dev_loss) for one in trained.history]
    weights = {name: value.detach() for name, value in trained.network.named_parameters()}
    rate = trained.job.recipe.learning_rate
    return {"weights": weights, "history": history, "status": trained.status, "rate": rate}


def of_a_task(process_group, make):
    """A short job with no noise in it: together and, on the last rank, alone."""
    (folder := Path(make.__name__)).mkdir()
    fixture = make(folder)
    model = {} if fixture.module is None else {"model": OWN}
    by_default = fixture.task in ("text", "tag", "audio", "transcribe")
    scratch = {"pretrained": False} if by_default and "model" not in fixture.settings else {}
    settings = Settings(**scratch | fixture.settings, **model, device="cpu")
    prepared = prepare(Sources(fixture.data, module=fixture.module), settings)
    task, examples, rows = prepared.task, prepared.examples, prepared.split.train[:19]
    calm = (
        task.model.plan(examples, prepared.split, None, TrainContext())
        .candidates[0]
        .changed(**CALM)
    )
    if make is bengio:
        calm = calm.changed(batch_size=0, epochs=3)
    jobs = [Job("short", calm, 0, rows, rows[:0])]
    found = {
        "together": outcome(
            *task.model.train(examples, TrainContext(process_group=process_group), jobs)
        )
    }
    if not process_group.is_leader:
        found["alone"] = outcome(*task.model.train(examples, TrainContext(), jobs))
    return found


def stopped_and_resumed(process_group):
    """With batch norm and dropout. A follower alone hears the stop. The leader alone has files."""
    folder = Path("checkpoints") if process_group.is_leader else None
    found = {
        "unbroken": outcome(Toy(recipe(), awkward).run(TrainContext(process_group=process_group)))
    }
    toy, train_context, calls = (
        Toy(recipe(), awkward),
        TrainContext(checkpoints=folder, process_group=process_group),
        [],
    )

    def count(*_):
        calls.append(None)
        if len(calls) == 6 and not process_group.is_leader:
            train_context.stop.set()

    toy.network.register_forward_hook(count)
    found["stopped"] = outcome(toy.run(train_context)) | {"heard": train_context.stop.is_set()}
    again = TrainContext(checkpoints=folder, process_group=process_group)
    return found | {"resumed": outcome(Toy(recipe(), awkward).run(again))}


def whole_run(process_group, name, data, **settings):
    """The leader's error, if there is one."""
    if not process_group.is_leader:
        return worker_loop(process_group, Sources(data))
    try:
        Path(name).mkdir()
        fit_in(Path(name), Sources(data), Settings(**settings), process_group=process_group)
    except RungError as error:
        return str(error)
    finally:
        process_group.broadcast(None)


def unsendable(process_group):
    class Local(nn.Linear):
        pass

    if process_group.is_leader:
        try:
            with process_group.sending(Local(1, 1)):
                pass
        except RungError as error:
            return str(error)
    return None


def everything(process_group):
    found = {
        name: outcome(make().run(TrainContext(process_group=process_group)))
        for name, make in TOYS.items()
    }
    found |= stopped_and_resumed(process_group) | {"unsendable": unsendable(process_group)}
    found |= {make.__name__: of_a_task(process_group, make) for make in LOOP_FIXTURES}
    frame, brief = sales(120), IN_THE_LOOP | {"epochs": 1}
    if process_group.is_leader:
        saved(frame, Path("only-here.csv"))
    images = contract_fixtures.images_fine_tuned(Path())
    timed = {"channels": [4], "hidden": [8], "learning_rate": 0.01, "budget": 0.1}
    runs = {
        "other data": (sales(120, seed=process_group.rank), brief),
        "missing data": ("only-here.csv", brief),
        "bad target": (frame, brief | {"target": "absent"}),
        "on the engine": (frame, {"target": "sold", "trials": 2, "epochs": 2, "hidden": [8]}),
        "fine-tuned": (images.data, images.settings),
        "on a budget": (images.data, timed),
    }
    for name, (data, settings) in runs.items():
        found[name] = whole_run(process_group, name, data, **settings | {"device": "cpu"})
    return found


def doomed():
    """The command line, where rank 1 is killed in mid-training and every step has a checkpoint."""
    from rung.cli import main
    from rung.training.data_parallel import DataParallel

    part, runner.CHECKPOINT_SECONDS = DataParallel.part, 0

    def fatal(sharing, index):
        if sharing.process_group.rank == 1 and index == 9:
            os.kill(os.getpid(), signal.SIGKILL)
        return part(sharing, index)

    DataParallel.part = fatal
    main()


if __name__ == "__main__":
    if sys.argv[1:]:
        doomed()
    with join_process_group() as own:
        (home := Path(f"rank-{own.rank}")).mkdir()
        os.chdir(home)
        torch.save(everything(own), "found.pt")
        if not own.is_leader:
            own.listen()
