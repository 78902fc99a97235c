"""k nets in training, which take each step together.

A step finds all that it needs on the device: the rows of the epoch, and the rates and random keys
of a window of steps. So one captured step serves for all, and the host only refills those tables.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rung.engine.job_progress import JobProgress
from rung.engine.stacked.encoding import DeviceTable, FirstLayer
from rung.engine.stacked.graph import StepGraph
from rung.engine.stacked.losses import Losses
from rung.engine.stacked.optimiser import StackedOptimiser, coefficients
from rung.engine.stacked.parameters import Parameters, per_member
from rung.engine.stacked.passes import Nets
from rung.engine.stacked.rng import PRIME, CounterRng
from rung.nets.dense import DenseNet, per_layer
from rung.training.jobs import Job

WINDOW = 512  # steps
SCORED_AT_ONCE = 512  # rows


def pad_rows(rows: Sequence[np.ndarray], width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each member's rows, repeated up to ``[k, width]``, and which of them are not mere filling."""
    places = np.stack([np.resize(member_rows, width) for member_rows in rows])
    real = np.arange(width) < np.array([len(member_rows) for member_rows in rows])[:, None]
    return torch.tensor(places, dtype=torch.long, device=device), torch.tensor(real, device=device)


class RowSampler:
    """Shuffles each member's own rows into batches.

    All members have as many steps in an epoch.
    """

    def __init__(self, jobs: Sequence[Job], per_epoch: int, table: DeviceTable) -> None:
        most, device = max(len(job.rows) for job in jobs), table.device
        self.batch_size = min(jobs[0].recipe.batch_size or most, most)
        self.shape = (len(jobs), per_epoch, self.batch_size)
        width = per_epoch * self.batch_size
        self.rows, self.real = pad_rows([job.rows for job in jobs], width, device)
        self.rng = CounterRng(width, 1, 0, device)
        self.order = torch.zeros(self.shape, dtype=torch.long, device=device)
        real = self.real.view(self.shape)
        self.counts = real.sum(2) * float(len(table.heads))  # [k, steps]: the cells of each batch
        self.shares = real / self.counts[..., None]

    def shuffle(self, keys: Tensor) -> None:
        draws = self.rng(keys)[..., 0].masked_fill_(~self.real, PRIME).int()
        self.order.copy_(self.rows.gather(1, draws.argsort(dim=1, stable=True)).view(self.shape))


class Dropout:
    """Inverted dropout (Srivastava et al., 2014), with each member's own shares."""

    def __init__(self, jobs: Sequence[Job], rows: int, device: torch.device) -> None:
        self.widths = list(jobs[0].recipe.hidden)
        layers = np.array([per_layer(job.recipe, "dropout") for job in jobs], float)
        shares = layers.repeat(self.widths, 1)[:, None]  # [k, 1, units]
        self.bounds = torch.tensor(shares * PRIME, dtype=torch.long, device=device)
        self.boosts = torch.tensor(1 / (1 - shares), dtype=torch.float32, device=device)
        self.rng = CounterRng(rows, sum(self.widths), 1, device)

    def masks(self, keys: Tensor) -> Sequence[Tensor]:
        return ((self.rng(keys) >= self.bounds) * self.boosts).split(self.widths, 2)


class Stack:
    """The training state of k networks of one shape, which are its *members*.

    It trains copies of the ``networks``' parameters. A member past its last step stands still.
    """

    def __init__(
        self,
        table: DeviceTable,
        jobs: Sequence[Job],
        networks: Sequence[DenseNet],
        trackers: Sequence[JobProgress],
    ) -> None:
        self.table, self.jobs, self.trackers, device = table, jobs, trackers, table.device
        recipes, parameters = [job.recipe for job in jobs], Parameters.of(networks, device)
        self.nets = Nets(FirstLayer(table, networks), parameters, recipes[0])
        self.gradient = replace(parameters, flat=torch.zeros_like(parameters.flat))
        self.optimiser = StackedOptimiser(parameters, recipes)
        self.losses = Losses(table.heads, recipes[0], device)
        self.per_epoch = trackers[0].per_epoch
        self.sampler = RowSampler(jobs, self.per_epoch, table)
        drops = any(any(per_layer(recipe, "dropout")) for recipe in recipes)
        self.dropout = Dropout(jobs, self.sampler.batch_size, device) if drops else None
        smoothing = [recipe.label_smoothing for recipe in recipes]
        self.smoothing = per_member(smoothing, device)[..., None] if any(smoothing) else None
        self.coefficients = parameters.flat.new_zeros(WINDOW, len(jobs), 3)
        self.keys = torch.zeros(WINDOW, len(jobs), dtype=torch.long, device=device)
        self.sums = torch.zeros(2, len(jobs), dtype=torch.float64, device=device)  # loss; cells
        self.step, self.clock = 0, torch.zeros(1, dtype=torch.long, device=device)
        self.graph = StepGraph(device)

    def advance(self, until: int) -> None:
        """Queue the steps up to ``until``."""
        while self.step < until:
            if self.step % WINDOW == 0:
                self._fill_window()
            if self.step % self.per_epoch == 0:
                self.sampler.shuffle(self.keys[self.step % WINDOW])
            self.graph.run(self._take_step)
            self.step += 1

    def _fill_window(self) -> None:
        steps, by_member, keys = np.arange(self.step, self.step + WINDOW), [], []
        for job, tracker in zip(self.jobs, self.trackers, strict=True):
            by_member.append(
                coefficients(job.recipe, steps, tracker.rates(steps) * (steps < tracker.steps))
            )
            keys.append(np.random.default_rng([job.seed, self.step]).integers(PRIME, size=WINDOW))
        self.coefficients.copy_(torch.from_numpy(np.stack(by_member, 1)).float())
        self.keys.copy_(torch.from_numpy(np.stack(keys, 1)))

    def _take_step(self) -> None:
        """Take one training step of all members.

        This is what a GPU captures: ``training.graphs`` says what it may not do.
        """
        table, sampler = self.table, self.sampler
        in_epoch, in_window = self.clock % self.per_epoch, self.clock % WINDOW
        rows, shares, cells = (
            by_step.index_select(1, in_epoch)[:, 0]
            for by_step in (sampler.order, sampler.shares, sampler.counts)
        )
        masks = self.dropout.masks(self.keys.index_select(0, in_window)[0]) if self.dropout else ()
        outputs, tape = self.nets.forward(rows, masks)
        weights = table.weights[rows] * shares[..., None]
        loss, delta = self.losses(outputs, table.targets[rows], weights, self.smoothing)
        self.nets.backward(tape, delta, self.gradient)
        self.optimiser.step(self.gradient, self.coefficients.index_select(0, in_window)[0])
        self.sums.add_(torch.stack([loss * cells, cells]))
        self.clock.add_(1)

    def train_losses(self) -> list[float]:
        """Each member's mean loss since its last ``restart``. This waits for the device."""
        return (self.sums[0] / self.sums[1]).tolist()

    def restart(self, members: Sequence[int]) -> None:
        """Reset these members' running training losses."""
        self.sums.index_fill_(1, self._places(members), 0)

    def values(self, members: Sequence[int]) -> Tensor:
        """A copy of these members' parameters, on the CPU."""
        return self.nets.parameters.flat[self._places(members)].cpu()

    def totals(self, members: Sequence[int], rows: Sequence[np.ndarray]) -> list[float]:
        """Σ weight·loss over each member's ``rows``, in eval mode and without smoothing."""
        totals, table = self.sums.new_zeros(len(members)), self.table
        if width := max(map(len, rows), default=0):
            nets = self.nets.select(self._places(members))
            places, real = pad_rows(rows, width, table.device)
            for start in range(0, width, SCORED_AT_ONCE):
                chunk = slice(start, start + SCORED_AT_ONCE)
                batch = places[:, chunk]
                weights = table.weights[batch] * real[:, chunk, None]
                totals += self.losses(nets.forward(batch)[0], table.targets[batch], weights)[0]
        return totals.tolist()

    def _places(self, members: Sequence[int]) -> Tensor:
        return torch.tensor(members, dtype=torch.long, device=self.table.device)
