"""A study's result: the winner, the progress, and the importance of each hyperparameter."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor

from rung.core.errors import RungError
from rung.search.tuning.record import Score, Tuning, TuningTrial, rank_trials
from rung.search.tuning.space import Dimension

_MIN_TRIALS, _MAX_SCORES, _TREES, _SHUFFLES = 12, 2000, 60, 5
_ROUNDING = 0.002  # of a score's two times
_MIN_RISE = 0.05  # of the variance: with less, it is the length that the forest has learned


def verdict(
    trials: Sequence[TuningTrial],
    space: Sequence[Dimension],
    objective: str,
    share: bool,
    interrupted: bool,
) -> Tuning:
    """Choose the winner of ``trials``, and make the record of the search."""
    tried = sorted(
        (trial for trial in trials if trial.scores), key=lambda trial: trial.scores[0].clock
    )
    if not (leaders := rank_trials(tried)):
        raise RungError(
            f"Training diverged in each of {len(tried)} trials. Give the space a lower range of "
            "learning_rate, or --set clip_norm=1."
        )
    scores = sorted((s for trial in tried for s in trial.scores), key=lambda score: score.clock)
    winner, (shares, explained) = leaders[0], importance(tried, space)
    return Tuning(
        objective=objective,
        share=share,
        space=tuple(space),
        winner=winner.values_at(winner.best),
        error=winner.best.error,
        met=winner.best.shortfall == 0,
        progress=tuple((score.clock, score.error) for score in _leads(scores)),
        importance=shares,
        explained=explained,
        seconds=scores[-1].clock,
        workers=_at_once(tried),
        interrupted=interrupted,
        trials=tuple(tried),
    )


def _at_once(trials: Sequence[TuningTrial]) -> int:
    """The most workers that searched side by side. One that extends a study starts at its age."""
    spans: dict[int, tuple[float, float]] = {}
    for trial in trials:
        for score in trial.scores:
            first, last = spans.get(trial.worker, (math.inf, 0.0))
            began = score.clock - max(score.seconds - _ROUNDING, 0)
            spans[trial.worker] = min(first, began), max(last, score.clock)
    return max(sum(a <= now <= b for a, b in spans.values()) for now, _ in spans.values())


def _leads(scores: Sequence[Score]) -> list[Score]:
    leads: list[Score] = []
    for score in scores:
        if score.loss < math.inf and (not leads or score.standing < leads[-1].standing):
            leads.append(score)
    return [score for score in leads if score.can_win] or leads


def importance(
    trials: Sequence[TuningTrial], space: Sequence[Dimension]
) -> tuple[dict[str, float], float | None]:
    """Each setting's share, the largest first, and how well the forest predicts unseen trials.

    A random forest learns the rank of a score from the settings and the length of the schedule. A
    setting's share is the rise in its error when that setting is shuffled (Breiman, 2001). Both
    figures come from trials that the forest did not learn from.
    """
    if len(trials) < _MIN_TRIALS:
        return {}, None
    rng = np.random.default_rng(0)
    trials = sorted(trials, key=lambda trial: trial.key)
    owners, errors, rows = zip(
        *(
            (number, s.error, [*(d.place(trial.values[d.name]) for d in space), s.length])
            for number, trial in enumerate(trials)
            for s in trial.scores
        ),
        strict=True,
    )
    kept = rng.permutation(len(rows))[:_MAX_SCORES]
    inputs, ranks = np.array(rows)[kept], rankdata(np.array(errors)[kept])
    parts = (rng.permutation(len(trials)) % 4)[np.array(owners)[kept]]
    missed = np.zeros(len(space) + 1)  # with each setting shuffled, and last with none
    for part in range(4):
        held = parts == part
        forest = RandomForestRegressor(_TREES // 4, min_samples_leaf=2, random_state=part)
        forest.fit(inputs[~held], ranks[~held])
        copies = np.tile(inputs[held], (len(missed), _SHUFFLES, 1, 1))
        for column in range(len(space)):
            copies[column, :, :, column] = rng.choice(inputs[:, column], copies.shape[1:3])
        predicted = forest.predict(copies.reshape(-1, inputs.shape[1])).reshape(copies.shape[:3])
        missed += ((predicted - ranks[held]) ** 2).sum(axis=2).mean(axis=1)
    rises = np.maximum(missed[:-1] - missed[-1], 0)
    spread = len(ranks) * ranks.var()
    explained = 1 - missed[-1] / spread if spread else 0.0
    if explained <= 0 or rises.sum() < _MIN_RISE * spread:
        return {}, None
    order = np.argsort(-rises, kind="stable")
    shares = {space[i].name: round(float(rises[i] / rises.sum()), 4) for i in order}
    return shares, round(float(explained), 3)
