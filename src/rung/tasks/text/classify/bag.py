"""Reading a text as a bag of n-grams, and the short search for its penalty."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from rung.core.records import Head
from rung.data.splits import Split
from rung.data.text.ngrams import Ngrams, characters_help, presence
from rung.data.text.sequences import Tokenised
from rung.models import budgets
from rung.nets.text.classifiers import Bag
from rung.settings import Recipe, Settings
from rung.task import Plan, ProbeBudget, settings_checks

BAG = "bag"
MAX_NGRAMS = 500_000
MAX_VOTES = 4_000_000
"""N-grams times outputs. With more outputs than that leaves room for, embeddings are narrower."""
_MAX_OUTPUTS_FOR_VOTES, _BAG_STEPS = 40, 120
_STRENGTHS, _TRIALS = (1.0, 0.25, 4.0, 0.06, 16.0, 0.015, 0.5, 2.0), 3
_OVERHEAD = 2
"""Counting a network's n-grams and scoring it take about as long as so many epochs."""
_NOT_FOR_BAGS = (
    *("tokens", "max_tokens", "embeddings", "freeze_embeddings", "truncate", "kernels"),
    *("bidirectional", "attention_heads", "positions"),
)


@dataclass(frozen=True)
class BagConfig:
    """The input config of a bag of n-grams.

    ``typical`` is the n-grams in a text. ``hashes`` are stored as a tensor.
    """

    words: int
    characters: int
    lowercase: bool
    typical: int = 1
    kind: Literal["bag"] = "bag"
    capitals: bool = False

    @classmethod
    def fitted(
        cls, texts: Sequence[str], outputs: int, settings: Settings, capitals: bool = False
    ) -> tuple[Self, Ngrams]:
        """The config for ``texts``, and the n-grams that are kept of them."""
        settings_checks.refuse(settings, _NOT_FOR_BAGS, "the model bag")
        if (characters := settings.character_ngrams) is None:
            characters = 6 if characters_help(texts) else 0
        form = cls(settings.word_ngrams, characters, settings.lowercase is not False)
        form = replace(form, capitals=capitals and settings.lowercase is None)
        most = min(MAX_NGRAMS, MAX_VOTES // min(outputs, _MAX_OUTPUTS_FOR_VOTES))
        return form, form.ngrams().fitted(texts, settings.vocabulary or most)

    def ngrams(self, hashes: Tensor | None = None) -> Ngrams:
        blank = Ngrams(self.words, self.characters, self.lowercase, capitals=self.capitals)
        return blank if hashes is None else replace(blank, hashes=hashes.numpy())

    def describe(self, ngrams: Ngrams) -> str:
        units = "words and characters" if self.characters else "words"
        return f"{len(ngrams.hashes):,} n-grams of {units}"


def bag_plan(
    outputs: int,
    settings: Settings,
    split: Split,
    seconds: float | None,
    pace: Callable[[Recipe, float], float],
) -> Plan:
    """The plan for a bag of n-grams. It is convex, so only the L2 penalty is searched.

    ``pace`` gives the epochs of a recipe in some seconds.
    """
    rows = budgets.training_rows(split)
    batch = budgets.batch_size(rows, 256 if rows < 50_000 else 1024)
    values: dict[str, Any] = {"model": BAG, "hidden": (), "batch_size": batch, "weight_decay": 0.0}
    values |= {
        "learning_rate": 0.15,
        "epochs": int(np.clip(math.ceil(_BAG_STEPS * batch / rows), 4, 30)),
    }
    votes = outputs <= _MAX_OUTPUTS_FOR_VOTES and not (
        settings.embedding or settings.fixed().get("hidden")
    )
    if not votes:
        values |= {"embedding": 32, "learning_rate": 0.02, "init": "lecun"}
    fixed, folds, ensemble = settings.fixed(), len(split.folds) or 1, settings.ensemble or 1
    penalties = ({"l2": budgets.two_digits(strength / (3 * rows))} for strength in _STRENGTHS)
    recipes = [*dict.fromkeys(budgets.recipe_of(values | penalty, fixed) for penalty in penalties)]
    screening, trials, counts = min(folds, 2), settings.trials or _TRIALS, dict[str, Any]()
    if seconds is not None:
        paid, per_trial = pace(recipes[0], seconds), recipes[0].epochs + _OVERHEAD
        later = ensemble * (folds * (1 + settings.refit) - screening)
        if not settings.trials:
            trials = int(np.clip((paid / per_trial - later) / screening, 1, len(recipes)))
            counts["trials"] = trials
        epochs = paid / (min(trials, len(recipes)) * screening + later) - _OVERHEAD
        if epochs < recipes[0].epochs and "epochs" not in fixed:
            counts["epochs"] = budgets.round_epochs(max(epochs, 1))
            recipes = [recipe.changed(epochs=counts["epochs"]) for recipe in recipes]
    candidates = tuple(recipes[:trials])
    return Plan(
        candidates,
        (1.0,) * len(candidates),
        ensemble=ensemble,
        screening=screening,
        allowance=ensemble * folds,
        counts=counts,
        probing=ProbeBudget(spare=2, larger=_less_penalty, regularise=_more_penalty),
    )


def _less_penalty(recipe: Recipe) -> dict[str, Any]:
    changes = ProbeBudget().larger(recipe)
    return (
        changes
        if isinstance(recipe.l2, tuple)
        else changes | {"l2": budgets.two_digits(recipe.l2 / 4)}
    )


def _more_penalty(recipe: Recipe) -> dict[str, Any]:
    if isinstance(recipe.l2, tuple) or not recipe.l2:
        return ProbeBudget().regularise(recipe)
    return {"l2": budgets.two_digits(3 * recipe.l2)}


def scale_by_counts(
    network: Bag, bags: Tokenised, targets: np.ndarray, weights: np.ndarray, heads: Sequence[Head]
) -> None:
    """Give the bag its log-count ratios. A number counts as a class above or below its mean."""
    if not network.votes:
        return
    counts, ratios = presence(bags, len(network.scale)).T, []
    for head, values, weight in zip(heads, targets.T, weights.T, strict=True):
        inside = values[:, None] == np.arange(head.width) if head.width > 1 else values[:, None] > 0
        known = (weight > 0)[:, None]
        with_it, without = (
            1 + counts @ (side & known).astype(np.float32) for side in (inside, ~inside)
        )
        ratios.append(np.log(with_it / with_it.sum(0)) - np.log(without / without.sum(0)))
    network.scale.copy_(torch.from_numpy(np.hstack(ratios)))
