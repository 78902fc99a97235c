"""What a CUDA graph needs of a task's step, checked on the CPU, and what it gives on a GPU."""

from collections import defaultdict
from importlib.metadata import version
from itertools import islice

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from rung.inputs.sound import on_device
from rung.nets.own import OWN
from rung.task import loop_parts
from rung.training import transfer
from rung.training.jobs import Job, TrainContext
from rung.training.loop import Learner, train_steps
from rung.training.transfer import flatten, to_device
from rung.training.weights import snapshot
from tests.made import DEVICE

AS_IF_GPU = "cpu:0"
"""Tasks load batches for it as they do for a GPU, but its tensors have values here."""
HOST_READS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2")
STEPS, MAX_SHAPES, MAX_OPERATIONS = 12, 6, 4000


def take_gpu_branches(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False), raising=False)
    monkeypatch.setattr(
        torch.cuda, "is_current_stream_capturing", lambda: True
    )  # transformers asks


class Operations(TorchDispatchMode):
    """Each operation but the views, with its tensors' shapes and its other arguments."""

    def __init__(self):
        super().__init__()
        self.calls, self.host_reads = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        name = kernel.overloadpacket.__name__
        indices = tree_leaves(args[1]) if name in ("index", "index_put", "index_put_") else []
        if name in HOST_READS or any(getattr(one, "dtype", None) == torch.bool for one in indices):
            self.host_reads.append(name)
        if name == "lift_fresh" and args[0].ndim:  # torch.tensor, or a list as an index
            self.host_reads.append(name)
        if not kernel.is_view:
            shapes = tree_map(
                lambda one: one.shape if torch.is_tensor(one) else one, (args, kwargs)
            )
            self.calls.append((name, shapes))
        return kernel(*args, **(kwargs or {}))


def loop_job(prepared):
    """A job of the run that goes through the loop with one of rung's own networks."""
    task, split = prepared.task, prepared.split
    plan = task.model.plan(prepared.examples, split, None, TrainContext(DEVICE))
    recipe = (*plan.candidates, *plan.refinements)[-1]
    if recipe.frozen or recipe.model in (OWN, "skipgram"):
        pytest.skip("not one of rung's networks in the loop")
    return Job("step", recipe.changed(epochs=50), 0, split.train, split.dev)


def check_capturable(prepared, monkeypatch):
    """No step reads a value or makes a tensor of Python's, and like shapes run like kernels."""
    for module in (transfer, on_device):
        monkeypatch.setattr(module, "fits_on_device", lambda *_: True)
    job, by_shape = loop_job(prepared), defaultdict(list)
    if "bert" in str(job.recipe.model) and version("transformers") < "5":
        pytest.skip("transformers 4 reads its masks on the host, so its steps run eagerly")
    _, objective, batches = loop_parts(prepared.task.model, prepared.examples, job, AS_IF_GPU)
    assert objective.capturable
    loaded = [batches(step) for step in range(STEPS)]
    take_gpu_branches(monkeypatch)
    for batch in loaded[:1] + loaded:
        objective.train().zero_grad()
        with Operations() as step:
            sum(objective(to_device(batch, "cpu")).values()).backward()
        by_shape[flatten(batch, [])].append(step)
    del by_shape[flatten(loaded[0], [])][0]  # The first may fill caches.
    assert len(by_shape) <= MAX_SHAPES
    for first, *others in by_shape.values():
        assert first.host_reads == []
        assert len(first.calls) <= MAX_OPERATIONS
        assert all(step.calls == first.calls for step in others)


def check_replays(prepared):
    job, results = loop_job(prepared), []
    for captured in (True, False):
        _, objective, batches = loop_parts(prepared.task.model, prepared.examples, job, DEVICE)
        learner = Learner(objective, batches, job.recipe.changed(ema=0.9), 0, DEVICE)
        if not captured:
            learner.graphs.disable()
        losses = torch.stack([update.loss for update in islice(train_steps(learner), STEPS)])
        assert bool(learner.graphs.captured) == captured
        assert learner.deterministic
        results.append((losses, snapshot(objective), learner.average.means))
    torch.testing.assert_close(*results, rtol=0, atol=0)
