"""Changes that bring a model within a required size or latency."""

from collections.abc import Iterator
from typing import Any

from rung.diagnosis.requirements import parse_requirements
from rung.settings import Recipe
from rung.settings.recipe import TREES
from rung.training.weights import tensors_of
from rung.workflows.improve.attempts import Attempt

_SCALES = tuple(2 ** (-step / 2) for step in range(15))
_NARROWEST = 4


def smaller_settings(attempt: Attempt) -> Iterator[dict[str, Any]]:
    """Changes that shrink the model, from the mildest.

    A size is worked out before training, so each change meets it.
    """
    lead = attempt.fitted.lead.recipe
    networks = [recipe for recipe in attempt.plan.candidates if recipe.model != TREES]
    if not networks:  # A forest's size is known only once it has been trained.
        yield from ({"ensemble": 1, "trees": max(lead.trees // part, 1)} for part in (1, 4, 16))
        return
    lead = networks[0] if lead.model == TREES else lead
    limits = [limit for limit in parse_requirements(attempt.missed) if limit.name == "size_mb"]
    alone: dict[str, Any] = {"ensemble": 1} if attempt.plan.candidates[1:] else {}
    if len(networks) < len(attempt.plan.candidates):
        alone |= {"model": "mlp"}
    key = "channels" if lead.model == "cnn" else "hidden"
    for scale in _SCALES if limits else _SCALES[:7:2]:
        widths = [max(round(width * scale), _NARROWEST) for width in getattr(lead, key)]
        shape = {key: widths} if scale < 1 else {}
        for change in (shape, shape | {"bins": 0}) if lead.bins else (shape,):
            size = max(_size_mb(attempt, recipe.changed(**change)) for recipe in networks)
            if all(limit.holds(size) for limit in limits):
                yield alone | change
                break


def _size_mb(attempt: Attempt, recipe: Recipe) -> float:
    """Of one recipe's networks, one for each fold."""
    task = attempt.whole.task
    shared, network = (
        sum(tensor.nbytes for tensor in part.values())
        for part in (task.state().tensors, tensors_of(task.model.network(recipe)))
    )
    return (shared + max(attempt.folds, 1) * network) / 1e6
