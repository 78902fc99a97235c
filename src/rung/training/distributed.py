"""Distributed training: the processes that ``torchrun`` has started for one run.

Rank 0 leads. It alone keeps the run, so whatever comes from a clock or a disk is its decision. It
sends the other ranks functions, which all ranks then go through in step. A group of one has nobody
to tell, so the same code serves a single process.
"""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pickle import PicklingError
from threading import Event
from time import sleep
from typing import Any, TypeVar
from uuid import uuid4

import torch
from torch import distributed

from rung.core import progress
from rung.core.errors import RungError

LEADER_TIMEOUT = timedelta(days=7)
"""For the leader's own work, such as a search on the engine. Gradients have torch's limit."""

RankCall = Callable[[Any, Any, Any], object]
"""Takes a follower's own task, examples and ``TrainContext``."""

Value = TypeVar("Value")

_joined = Event()


@dataclass(eq=False)
class ProcessGroup:
    """A wrapper of ``torch.distributed`` that also works for a single process.

    All ranks must call each method that communicates, and in the same order.
    """

    rank: int = 0
    size: int = 1
    channel: Any = None
    busy: bool = False

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def name(self) -> str:
        return f"Process {self.rank} on {socket.gethostname()}"

    def broadcast(self, value: Value) -> Value:
        """The leader's ``value``."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, 0, self.channel)
        return box[0]

    def listen(self) -> Any:
        """For a follower: what the leader broadcasts next."""
        return self.broadcast(None)

    def gather(self, value: Value) -> list[Value]:
        """Every rank's ``value``."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.channel)
        return values

    def all_reduce(self, *counts: int) -> list[int]:
        """Each of ``counts``, summed over all ranks."""
        if self.size == 1:
            return list(counts)
        totals = torch.tensor(counts, dtype=torch.int64, device="cpu")
        distributed.all_reduce(totals, group=self.channel)
        return totals.tolist()

    def should_stop(self, stop: Event | None, done: bool = False) -> bool:
        """Whether any rank is ``done`` or was told to stop. One rank's stop becomes everyone's."""
        stopped, finished = self.all_reduce(bool(stop and stop.is_set()), done)
        if stop and stopped:
            stop.set()
        return bool(stopped or finished)

    @contextmanager
    def sending(self, call: RankCall) -> Iterator[None]:
        """The followers run ``call`` while the leader does the same work in the block."""
        if self.size == 1:
            yield
            return
        try:
            self.broadcast(call)
        except (PicklingError, AttributeError, TypeError) as error:
            raise RungError(
                f"The network cannot be sent to the other processes: {error}. "
                "Define its classes and functions at the top level of a file."
            ) from error
        self.busy = True
        yield
        self.busy = False

    def set_device(self, device: str) -> None:
        """From now on, ``cuda`` means this process's own GPU."""
        if self.size == 1 or device == "cpu":
            return
        if device != "cuda":
            raise RungError(
                f"Several processes cannot share the device {device}. Give --device cpu, or "
                "--device cuda for one GPU each. CUDA_VISIBLE_DEVICES chooses among the GPUs."
            )
        here, gpus = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
        if here > gpus:
            raise RungError(
                f"{here} processes need a GPU each, and this machine has {gpus}. "
                f"Give torchrun --nproc-per-node {gpus}, or give rung --device cpu."
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))

    def gradient_group(self, device: str) -> Any:
        """The process group for tensors on ``device``."""
        return self._nccl if device != "cpu" and distributed.is_nccl_available() else None

    @cached_property
    def _nccl(self) -> Any:
        return distributed.new_group(backend="nccl")


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Join torchrun's processes, unless there are none or the caller has its own use for them."""
    launched = distributed.is_available() and distributed.is_torchelastic_launched()
    if not launched or os.environ.get("WORLD_SIZE", "1") == "1" or distributed.is_initialized():
        yield SINGLE_PROCESS
        return
    if _joined.is_set():
        progress.warn("The other processes ended with the first run, so this one trains alone.")
        yield SINGLE_PROCESS
        return
    _joined.set()
    with _explain_lost_peer():
        store, rank, size = next(distributed.rendezvous("env://"))
        store = distributed.PrefixStore(fresh_prefix(store, rank, size), store)
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
        channel = distributed.new_group(backend="gloo", timeout=LEADER_TIMEOUT)
        process_group = ProcessGroup(rank, size, channel)
        try:
            yield process_group
        except RungError as error:
            if not process_group.is_leader:
                raise RungError(f"{process_group.name}: {error}") from error
            # Followers in a call cannot be reached. They end when this process does.
            if not process_group.busy:
                _leave(process_group)
            raise
        _leave(process_group)


def fresh_prefix(store: "distributed.Store", rank: int, size: int) -> str:
    """A name that all ranks agree on, and that no earlier attempt has used.

    When torchrun restarts a job, its store still has the addresses of the dead processes. So each
    follower leaves a new token there, and the leader answers tokens until all have heard it.
    """
    token = f"rung/{uuid4().hex}"
    if rank:
        store.set(f"rung/token/{rank}", token)
        prefix = store.get(token).decode()
        store.add(f"{prefix}-heard", 1)
        return prefix
    while store.add(f"{token}-heard", 0) < size - 1:
        for other in range(1, size):
            store.set(store.get(f"rung/token/{other}").decode(), token)
        sleep(0.05)
    return token


def _leave(process_group: ProcessGroup) -> None:
    """Followers wait for a message, and none means the end. One that has gone changes nothing."""
    with suppress(RuntimeError):
        if process_group.is_leader:
            process_group.broadcast(None)
        distributed.barrier(process_group.channel)
    distributed.destroy_process_group()


@contextmanager
def _explain_lost_peer() -> Iterator[None]:
    """Gloo reports a lost peer as a plain RuntimeError, which names its own source file."""
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error).lower()):
            raise
        raise RungError(
            "Another process of this job has ended or cannot be reached. Its own output says why. "
            f"Start the job again with --resume. PyTorch said: {str(error).splitlines()[0]}"
        ) from error
