"""The plan of a run on images: heads and fine-tuning on an encoder, or a network from scratch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from rung.core.records import Head
from rung.data.splits import Split
from rung.models import budgets
from rung.models.heads import heads_plan, tuning_recipe
from rung.models.image.backbone import SMALL_SIDE, ImageBackbone
from rung.nets.own import OWN
from rung.nets.vision import ARCHITECTURES
from rung.nets.vision.network import LARGEST_GRID
from rung.settings import Recipe, Settings
from rung.settings.recipe import Augmentation
from rung.task import Plan, ProbeBudget

STACKS = ((24, 64), (32, 64, 64, 128), (32, 96, 96, 192, 192))
"""The channels of ``cnn``, from the quickest to the most accurate."""
EPOCHS_TO_GROW = 10
"""A larger stack is taken once the work pays for this many epochs of it."""
EPOCHS_TO_AUGMENT, EPOCHS_TO_DROP = 6, 20
"""With fewer passes a network has no time to overfit, and these regularisers only slow it."""
SHIFT, MAX_SHIFT, SMOOTHING = 0.05, 0.15, 0.1

TUNING_WORK, MIN_TUNING_EPOCHS, MAX_TUNING_EPOCHS = 8e12, 3, 10
"""A default run fine-tunes where that much work pays for the least epochs."""
MIN_IMAGES_TO_TUNE = 1000
"""With fewer, one dev set cannot confirm a gain, and cross-validated heads use the data better."""


def tunes(backbone: ImageBackbone, count: int, settings: Settings) -> bool:
    """Whether a run on ``count`` images may fine-tune, and so needs one dev set and not folds."""
    if backbone.encoder is None or settings.frozen:
        return False
    if unfrozen(settings) or settings.finetune_epochs is not None:
        return unfrozen(settings) or bool(settings.finetune_epochs)
    if any(settings.given().get(name) for name in Augmentation.model_fields):
        return True
    if count < MIN_IMAGES_TO_TUNE and not settings.budget:
        return False
    work = TUNING_WORK * budgets.budget_share(settings)
    return MIN_TUNING_EPOCHS * count * backbone.encoder.operations(backbone.size) <= work


def unfrozen(settings: Settings) -> bool:
    """Whether to skip the frozen heads. They cannot learn to resist an attack on the pixels."""
    return not settings.given().get("frozen", not settings.adversarial)


@dataclass(frozen=True, eq=False)
class ImagePlanner:
    """Chooses the architecture, the augmentation and the epochs of a run on images.

    ``operations`` gives a network's multiply-adds, and ``pace`` the epochs in some seconds.

    ``safe`` keeps those of some augmentations that would not change the labels.
    """

    start: ImageBackbone
    settings: Settings
    split: Split
    images: int
    heads: tuple[Head, ...]
    operations: Callable[[Recipe], float]
    pace: Callable[[Recipe, float], float]
    safe: Callable[[dict[str, float]], dict[str, float]]

    @property
    def rows(self) -> int:
        return budgets.training_rows(self.split)

    def plan(self, seconds: float | None) -> Plan:
        if self.start.encoder is None:
            per_network = seconds and seconds / budgets.network_count(self.settings, self.split)
            plan = self._from_scratch(per_network)
        else:
            plan = self._transfer(seconds)
        return replace(plan, probing=ProbeBudget(regularise=self._regularise))

    @property
    def _classes(self) -> bool:
        return all(head.classes for head in self.heads)

    def _regularise(self, recipe: Recipe) -> dict[str, Any]:
        """More decay, and wider shifts where the pixels are trained on and the labels allow."""
        changes = ProbeBudget().regularise(recipe)
        if self._classes and not recipe.frozen and recipe.shift < MAX_SHIFT:
            changes["shift"] = budgets.two_digits(recipe.shift + SHIFT)
        return changes

    def _augmentation(self, epochs: float) -> dict[str, float]:
        """A mirror image may be another letter, and any change may alter a number to be read."""
        if not self._classes or (epochs < EPOCHS_TO_AUGMENT and self.start.encoder is None):
            return {}
        return {"shift": SHIFT} if self.start.size <= SMALL_SIDE else self._of_photos

    @cached_property
    def _of_photos(self) -> dict[str, float]:
        return self.safe({"flip": 0.5, "crop": 0.4, "brightness": 0.2, "contrast": 0.2})

    def _scratch(self, stack: tuple[int, ...] | None, epochs: float) -> Recipe:
        backbone, fixed = self.start, self.settings.fixed()
        epochs = fixed.get("epochs", epochs)
        common = {"model": backbone.model, "image_size": backbone.size, "epochs": epochs}
        common |= self._augmentation(epochs)
        if backbone.model == OWN:
            return Recipe(**(budgets.own_defaults(self.rows) | common | fixed))
        values = ARCHITECTURES[backbone.model].defaults | common | dict(backbone.shape)
        values["batch_size"] = budgets.batch_size(self.rows, values["batch_size"])
        if stack:
            values["channels"] = _deepen(stack, backbone.size)
        if backbone.model == "cnn" and epochs >= EPOCHS_TO_DROP:
            values["dropout"] = 0.25
        if backbone.model == "cnn" and all(head.kind == "multiclass" for head in self.heads):
            values["label_smoothing"] = SMOOTHING
        if backbone.weights:
            values["learning_rate"] /= 3
        return budgets.recipe_of(values, fixed)

    def _from_scratch(self, seconds: float | None) -> Plan:
        fixed, began = self.settings.fixed(), perf_counter()
        shaped = {"channels", "kernel", "stride", "padding"} & (
            fixed.keys() | self.start.shape.keys()
        )
        stacks = STACKS if self.start.model == "cnn" and not shaped else (None,)
        recipes = [self._scratch(stack, EPOCHS_TO_GROW) for stack in stacks]
        costs = [self.operations(recipe) for recipe in recipes]
        timed = seconds is not None and "epochs" not in fixed

        def epochs_of(place: int) -> float:
            if seconds is None or not timed:
                return (
                    budgets.WORK
                    * budgets.compute(self.settings)
                    / (self.rows * max(costs[place], 1))
                )
            return self.pace(recipes[place], seconds - (perf_counter() - began))

        place, epochs = 0, epochs_of(0)
        while place + 1 < len(stacks) and self._grows(epochs * costs[place] / costs[place + 1]):
            place, epochs = place + 1, epochs_of(place + 1)
        paid, batch = epochs, recipes[place].batch_size
        epochs = budgets.clamp_epochs(paid, self.rows, batch, timed)
        recipe = self._scratch(stacks[place], epochs)
        counts: dict[str, Any] = {"epochs": epochs} if timed else {}
        if timed and stacks[place]:
            counts["channels"] = recipe.channels
        counts |= budgets.hardware_counts(recipe, self.rows, self.settings, paid)
        return budgets.loop_plan(recipe, self.settings, self.split, counts)

    def _grows(self, epochs: float) -> bool:
        """Few examples need more passes before a larger network repays them."""
        return epochs >= max(EPOCHS_TO_GROW, 400_000 / self.rows)

    def _tuning(self, epochs: float) -> Recipe:
        values: dict[str, Any] = {"model": self.start.model, "image_size": self.start.size}
        values |= {"learning_rate": 1e-4, "batch_size": budgets.batch_size(self.rows, 16)}
        return tuning_recipe(values | self._augmentation(epochs), self.settings, epochs)

    def _transfer(self, seconds: float | None) -> Plan:
        settings, counts = self.settings, dict[str, Any]()
        epochs = settings.finetune_epochs
        if epochs is None and tunes(self.start, self.images, settings):
            epochs = self._tuning_epochs(seconds)
        if seconds is not None:
            counts = {"image_size": self.start.size, "folds": len(self.split.folds)}
            counts |= {} if settings.frozen else {"finetune_epochs": epochs or 0}
        if unfrozen(settings):
            return budgets.loop_plan(self._tuning(epochs or 1), settings, self.split, counts)
        common = {"model": self.start.model, "image_size": self.start.size}
        tuning = self._tuning(epochs) if epochs else None
        return heads_plan(common, tuning, settings, self.split, counts)

    def _tuning_epochs(self, seconds: float | None) -> float:
        fixed, recipe = self.settings.fixed(), self._tuning(1)
        if "epochs" in fixed and unfrozen(self.settings):
            return float(fixed["epochs"])
        if seconds is None:
            work = TUNING_WORK * budgets.compute(self.settings)
            paid = round(work / (self.images * self.operations(recipe)))
            return float(np.clip(paid, MIN_TUNING_EPOCHS, MAX_TUNING_EPOCHS))
        jobs = budgets.network_count(self.settings, self.split) if unfrozen(self.settings) else 1
        epochs = self.pace(recipe, 0.9 * seconds / jobs)
        return budgets.round_epochs(min(epochs, 3 * MAX_TUNING_EPOCHS))


def _deepen(stack: tuple[int, ...], size: int) -> tuple[int, ...]:
    """``stack`` after as many narrow stages as bring the last map down to ``LARGEST_GRID``."""
    while size > LARGEST_GRID * 2 ** len(set(stack)) and stack[0] > 8:
        stack = (stack[0] // 2, *stack)
    return stack
