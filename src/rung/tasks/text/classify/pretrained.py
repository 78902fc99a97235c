"""Reading texts through an encoder from the Hub: frozen under dense heads, and then fine-tuned."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from rung.core import progress
from rung.core.records import Finding
from rung.data.splits import Split
from rung.data.text.sequences import Tokenised
from rung.inputs.text import views
from rung.models import budgets
from rung.models.feature_cache import cached_features
from rung.models.heads import heads_plan, tuning_recipe
from rung.nets.dense import DenseNet, Layout
from rung.nets.text.hub import MeanPooledEncoder, PretrainedConfig
from rung.nets.transfer import TransferModel
from rung.settings import Recipe, Settings
from rung.targets.structured import inference_on
from rung.task import Plan
from rung.tasks.text.base import TOKENS_AT_ONCE
from rung.training.batches import by_length
from rung.training.devices import inference_batch_factor, resolve_device

MAX_TOKENS = 256
TUNING_STEPS, MIN_EPOCHS, MAX_EPOCHS = 500, 2, 6


@dataclass(frozen=True)
class HubConfig:
    """The input config of a pretrained encoder: its tokenizer and the most tokens in a text."""

    published: PretrainedConfig
    longest: int
    typical: int = 1
    kind: Literal["hub"] = "hub"

    def describe(self) -> str:
        return f"through the pretrained {self.published.name}"

    def encode(self, texts: Sequence[str]) -> tuple[Tokenised, list[Finding]]:
        tokens, room = Tokenised.of(self.published.encode(texts)), self.longest - 2
        return tokens.cut(room).framed(*self.published.frame), views.truncation_notes(
            tokens.lengths, room
        )


def features_of(
    pooled: MeanPooledEncoder, tokens: Tokenised, rows: np.ndarray, device: str
) -> np.ndarray:
    """The mean-pooled features of ``rows``, in batches of like length."""
    features, done = np.empty((len(rows), pooled.encoder.width), np.float32), 0
    with inference_on(pooled, device):
        for places in by_length(
            tokens.lengths[rows], TOKENS_AT_ONCE // 2 * inference_batch_factor(device)
        ):
            ids = torch.from_numpy(tokens.padded(rows[places])).to(device)
            features[places] = pooled(ids).numpy(force=True)
            progress.advance("Reading texts", done := done + len(places), len(rows))
    return features


def all_features(pooled: MeanPooledEncoder, tokens: Tokenised, settings: Settings) -> np.ndarray:
    """The frozen features of all texts, from the cache if it has them."""
    device = resolve_device(settings.device)
    compute = partial(features_of, pooled, tokens, np.arange(len(tokens.lengths)), device)
    how = pooled.encoder.blueprint.settings.to_json_string(), device
    return cached_features(compute, pooled, [tokens.ids, tokens.starts], how)


def network_on(pooled: MeanPooledEncoder, outputs: int, recipe: Recipe) -> nn.Module:
    """A dense head for ``recipe``, on a copy of the encoder if that is fine-tuned.

    A frozen recipe's network takes features. Any other takes tokens.
    """
    layout = Layout(pooled.encoder.width)
    if recipe.frozen:
        return DenseNet(layout, outputs, recipe)
    tuned = deepcopy(pooled)
    tuned.encoder.freeze_early_layers()
    return TransferModel(tuned, DenseNet(layout, outputs, recipe.changed(l1=0.0, l2=0.0)))


def tunes(settings: Settings) -> bool:
    """Whether the settings allow fine-tuning."""
    return not settings.frozen and settings.finetune_epochs != 0


def transfer_plan(
    name: str,
    settings: Settings,
    split: Split,
    seconds: float | None,
    pace: Callable[[Recipe, float], float],
) -> Plan:
    """The plan of transfer learning: frozen heads, fine-tuning, or one after the other.

    ``pace`` gives the epochs of a recipe in some seconds.
    """
    rows, fixed, counts = budgets.training_rows(split), settings.fixed(), dict[str, Any]()
    batch, unfrozen = budgets.batch_size(rows, 32), fixed.get("frozen") is False
    values = {"model": name, "learning_rate": 6e-5, "batch_size": batch}
    tuning = partial(tuning_recipe, values, settings)

    epochs = settings.finetune_epochs or (fixed.get("epochs") if unfrozen else None)
    if epochs is None and (unfrozen or tunes(settings)):
        epochs = float(np.clip(round(TUNING_STEPS * batch / rows), MIN_EPOCHS, MAX_EPOCHS))
        if seconds is not None:
            jobs = budgets.network_count(settings, split) if unfrozen else 1
            epochs = budgets.round_epochs(min(pace(tuning(1), 0.9 * seconds / jobs), 2 * epochs))
            counts["finetune_epochs"] = epochs
    if unfrozen:
        return budgets.loop_plan(tuning(epochs or 1), settings, split, counts)
    refinement = tuning(epochs) if epochs and tunes(settings) else None
    return heads_plan({"model": name}, refinement, settings, split, counts)
