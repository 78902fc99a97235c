"""The adapter for tasks that are still one class, and not yet an input, a target and a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import nn

from rung.metrics import Decision
from rung.settings import Settings
from rung.task import Examples, Extras, FittedTask, Raw, State, Task


@dataclass(frozen=True, eq=False)
class _Input:
    whole: Any

    def spec(self) -> Any:
        return self.whole.input_spec()

    def uncached(self, examples: Examples) -> Examples:
        return getattr(self.whole, "uncached", lambda same: same)(examples)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)


class _Fitted(FittedTask):
    model: Any

    @property
    def input(self) -> Any:
        return _Input(self.model)

    @property
    def target(self) -> Any:
        return self.model.answers

    @cached_property
    def extras(self) -> Extras:
        def part(name: str) -> Any:
            return getattr(self.model, name, None)

        return Extras(
            augmentation=self.model if part("more_augmentation") else None,
            baselines=part("baselines"),
            figures=part("task_figures"),
            draw=part("drawn"),
            generate=part("generate"),
            files=part("files"),
            reword=part("reworded"),
            mismatch_advice=part("against_mismatch"),
            variance_advice=part("variance_advice") and self.model.variance_advice(),
            comparability_key=part("scale") or {},
        )

    def state(self) -> State:
        return self.model.state()

    def decided(self, decision: Decision) -> Self:
        decide = getattr(self.model, "decided", None)
        return replace(self, model=decide(decision)) if decide else self

    def with_input(self, **changes: Any) -> Self:
        return replace(self, model=replace(self.model, **changes))

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        return self.model.examples(source, labelled=labelled, keep=keep)


class _Task(Task):
    input: Any

    def check_settings(self, settings: Settings) -> None:
        """The class does that as it reads."""

    def prepare(
        self, raw: Raw, train: np.ndarray, settings: Settings
    ) -> tuple[FittedTask, Examples]:
        whole, examples = self.input.prepare(raw, train, settings)
        return _Fitted(self, whole), examples

    def restore(self, state: State, settings: Settings, module: nn.Module | None) -> FittedTask:
        return _Fitted(self, self.input.restore(state, settings, module))


def legacy_task(whole: Any, *at_prediction: str) -> Task:
    """The row for a task that is one class."""
    return _Task(whole.name, whole.name, whole.read, whole, whole, (), set(), {*at_prediction})
