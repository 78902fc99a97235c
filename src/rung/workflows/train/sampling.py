"""Which examples train, and how often: the settings ``leave_out``, ``reweight`` and ``adapt``."""

from dataclasses import replace

import numpy as np

from rung.core.errors import RungError, listing
from rung.data.splits import DEV, FREE, Split, Splitter
from rung.search.domain_classifier import fit_domain_classifier
from rung.settings import Settings
from rung.task import Examples, FittedTask, Raw

_MAX_ROWS, _ROWS_AT_ONCE, _MAX_COPIES = 5000, 20_000, 10


def set_aside(
    split: Split, raw: Raw, groups: np.ndarray | None, settings: Settings
) -> tuple[Split, np.ndarray]:
    """Take the rows to adapt on out of dev. Gives the new split, and those rows."""
    if not settings.adapt:
        return split, split.dev[:0]
    if not (raw.given == DEV).any() or settings.refit:
        raise RungError("The setting adapt needs your own --dev, and does not go with --refit.")
    splitter = Splitter(raw.strata, groups, None, settings.seed)
    dev, taken = splitter.hold_out(split.dev, [settings.adapt])
    if not len(taken):
        raise RungError(f"The dev set of {len(dev)} examples is too small to adapt on a part of.")
    method = f"{split.method}, {len(taken):,} of dev for fine-tuning"
    return replace(split, dev=dev, method=method), taken


def copies(
    task: FittedTask, examples: Examples, split: Split, given: np.ndarray, settings: Settings
) -> np.ndarray | None:
    """How often each example is drawn in an epoch, or ``None`` if that is once for all."""
    if not (settings.leave_out or settings.reweight):
        return None
    counts, free = np.ones(len(given), np.intp), np.flatnonzero(given == FREE)
    if settings.reweight:
        if split.folds:
            raise RungError("The setting reweight needs a dev set of its own: --dev or --time.")
        counts[split.train] = _systematic_sample(
            _dev_odds(task, examples, split, settings.seed), settings.seed
        )
    ids = examples.ids[free].astype(str)
    if unknown := set(settings.leave_out).difference(ids):
        raise RungError(f"leave_out names ids that the training data lacks: {listing(unknown)}.")
    counts[free[np.isin(ids, settings.leave_out)]] = 0
    if not counts[split.train].any():
        raise RungError("leave_out leaves no example to train on.")
    return counts


def _dev_odds(task: FittedTask, examples: Examples, split: Split, seed: int) -> np.ndarray:
    """Each training example's odds of being from dev, by its inputs alone (Bickel et al., 2007)."""
    rng = np.random.default_rng(seed)
    sides = [np.sort(rng.permutation(rows)[:_MAX_ROWS]) for rows in (split.train, split.dev)]
    source, target = (task.input.embed(examples, rows) for rows in sides)
    log_odds = fit_domain_classifier(source, target)
    parts = np.array_split(split.train, -(-len(split.train) // _ROWS_AT_ONCE))
    logits = np.concatenate([log_odds(task.input.embed(examples, p)) for p in parts])
    odds = np.exp(logits - logits.max())
    return np.minimum(odds, _MAX_COPIES * odds.mean())


def _systematic_sample(weights: np.ndarray, seed: int) -> np.ndarray:
    """Whole counts in proportion to ``weights``, each within one of its due: a systematic draw."""
    due = np.cumsum(weights, dtype=float) / weights.mean(dtype=float)
    return np.diff(np.floor(due + np.random.default_rng(seed).random()), prepend=0).astype(np.intp)
