"""How long a generative model trains: by the size of its data, or by a budget."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rung.data.splits import Split
from rung.models import budgets
from rung.nets.generative.units import Units
from rung.settings import Recipe, Settings
from rung.settings.generative import DBN, VAE
from rung.task import Examples, Plan, ProbeBudget
from rung.tasks.generative import models
from rung.training.jobs import TrainContext

_WORK, _STEP_WORK = 0.4 * budgets.WORK, 4e7
"""The size of a default run, and what a step costs beside its products."""
_MAX_EPOCHS, _EPOCHS_TO_OVERFIT, _SCORING_SHARE = 300, 20, 3.0
_MIN_STEPS, _USUAL_EPOCHS = 3000, 40


def plan(
    task: Any,
    units: Units,
    settings: Settings,
    examples: Examples,
    split: Split,
    seconds: float | None,
    train_context: TrainContext,
) -> Plan:
    """Choose the recipe and the epochs of a generative model."""
    model, rows, counts = models.model_of(settings), len(split.train), {}
    fixed = settings.fixed()
    recipe = budgets.recipe_of(models.values(model, units, rows), fixed)
    with torch.random.fork_rng(devices=[]):
        weights = sum(weight.numel() for weight in models.network(units, recipe).parameters())
    if "epochs" not in fixed and seconds is None:
        recipe = recipe.changed(
            epochs=_epochs_of(recipe, weights / budgets.compute(settings), rows)
        )
    elif "epochs" not in fixed and seconds is not None:
        jobs = budgets.network_count(settings, split) * (len(recipe.hidden) if model == DBN else 1)
        epochs = budgets.affordable_epochs(
            task, examples, split, train_context, recipe, seconds / jobs, _SCORING_SHARE
        )
        counts = {"epochs": budgets.round_epochs(min(epochs, _MAX_EPOCHS))}
        recipe = recipe.changed(**counts)
    if "patience" not in fixed and recipe.epochs >= _EPOCHS_TO_OVERFIT:
        recipe = recipe.changed(patience=round(recipe.epochs / 2))
    plan = budgets.loop_plan(recipe, settings.changed(label_smoothing=0), split, counts)
    # A machine's loss is not what it descends on, so the usual symptoms say nothing of it.
    probing = ProbeBudget(larger=_larger, inspects=model == VAE)
    return replace(plan, ensemble=1, probing=probing)


def _epochs_of(recipe: Recipe, operations: float, rows: int) -> float:
    """What a default run pays for. Few examples get more passes, and so enough steps."""
    batch = min(recipe.batch_size or rows, rows)
    paid = _WORK / (rows * operations + _STEP_WORK * rows / batch)
    wanted = np.clip(_MIN_STEPS * batch / rows, _USUAL_EPOCHS, _MAX_EPOCHS)
    return budgets.round_epochs(max(min(paid, wanted), 1))


def _larger(recipe: Recipe) -> dict[str, Any]:
    hidden = [min(2 * width, 4096) for width in recipe.hidden] or [128]
    return {"hidden": hidden, "epochs": budgets.round_epochs(1.5 * recipe.epochs)}
