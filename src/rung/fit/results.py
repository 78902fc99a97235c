"""A fitted run as the records and tables that its folder stores."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import get_args

import pandas as pd

from rung.fit.measuring import Fitted
from rung.records import Epoch, Finding, Severity, Trial
from rung.search.rounds import Outcome, trial_of
from rung.settings import Recipe


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda one: get_args(Severity).index(one.severity)))


def trials(outcome: Outcome) -> tuple[Trial, ...]:
    plain = Recipe().model_dump(mode="json")
    found = []
    for name, (networks, loss) in outcome.trials.items():
        job, history = networks[0].job, networks[0].history
        values = job.recipe.model_dump(mode="json")
        settings = {key: value for key, value in values.items() if value != plain[key]}
        always = {key: values[key] for key in ("learning_rate", "epochs", "batch_size")}
        status = min({one.status for one in networks} - {"finished"}, default="finished")
        weight = sum(one.weight for one in outcome.model if trial_of(one.name) == name)
        per_epoch = -(-len(job.rows) // (job.recipe.batch_size or len(job.rows)))
        steps = round(history[-1].epoch * per_epoch) if history else 0
        found.append(Trial(name, always | settings, loss, status, round(weight, 6), steps))
    return tuple(found)


def describe_model(fitted: Fitted) -> str:
    networks, tried = len(fitted.model), len(fitted.outcome.trials)
    recipes = len({trial_of(member.name) for member in fitted.model})
    name = fitted.model[0].recipe.model or "mlp"
    text = f"one network ({name})" if networks == 1 else f"the mean of {networks} networks ({name})"
    return text + (f", from the best {recipes} of {tried} recipes" if tried > 1 else "")


def history(outcome: Outcome) -> pd.DataFrame:
    points = [
        {"trial": name, "job": one.job.name, **asdict(point)}
        for name, (networks, _) in outcome.trials.items()
        for one in networks
        for point in one.history
    ]
    return pd.DataFrame(points, columns=["trial", "job", *Epoch.__annotations__])


def predictions(fitted: Fitted) -> pd.DataFrame:
    """Each measured example with its label, in the columns that ``predict`` writes."""
    answers = fitted.prepared.task.answers
    parts = []
    for name, on in fitted.measured.items():
        head = pd.DataFrame({"split": name, "id": on.ids})
        labels, values = answers.label_frame(on.truth), answers.frame(on.predictions)
        parts.append(pd.concat([head, labels, values], axis=1))
    return pd.concat(parts, ignore_index=True)
