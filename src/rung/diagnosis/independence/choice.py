"""The choice of a random, group or time split, from what cross-validation shows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from rung.core.errors import listing
from rung.data.grouping import even_blocks
from rung.diagnosis.independence.columns import Sample
from rung.diagnosis.independence.entities import Grouping, hidden_entities, id_columns
from rung.diagnosis.independence.folds import LARGE_RATIO, FoldTest, Ratio
from rung.diagnosis.independence.times import Timeline, is_sorted_by_target, row_order, timelines

MIN_ROWS = 100
_MAX_IDS, _MAX_HIDDEN, _MAX_TIMES = 2, 2, 2
_MAX_CLASSES_IN_BLOCKS = 4  # With more, a block would take much of a class with it.
_TIME_SHARE, _ORDER_SHARE = 0.6, 1.5
"""A time wins over groups if it shows this share of their gap. The mere order of the rows must show
more than they do, since it also holds out whole blocks."""


@dataclass(frozen=True)
class Choice:
    """The settings of a split, and the reason for it as a sentence."""

    split: Literal["random", "group", "blocks", "time", "files"] = "random"
    reason: str = ""
    group: str | None = None
    time: str | None = None
    split_by: tuple[str, ...] = ()
    entities: tuple[str, ...] = ()
    ratio: float = 1.0

    def settings(self) -> dict[str, Any]:
        names = ("split", "group", "time", "split_by", "entities")
        return {name: value for name in names if (value := getattr(self, name))}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.group, self.time, *self.split_by)))


def choose_split(
    sample: Sample, *, distinct: bool, allows: Callable[[Choice], bool] = lambda choice: True
) -> Choice:
    """Choose how to split a table: at random, by group, by blocks of rows or by time.

    ``distinct`` is as in ``FoldTest``. ``allows`` may rule a choice out.
    """
    if len(sample) < MIN_ROWS or not sample.columns:
        return Choice()
    with threadpool_limits(1):
        return next(filter(allows, _choices(sample, FoldTest(sample, distinct))), Choice())


def _choices(sample: Sample, test: FoldTest) -> Iterator[Choice]:
    """From the best."""
    ids = id_columns(sample)
    lines = timelines(sample, ids)[:_MAX_TIMES]
    if panel := _panel(sample, test, ids, lines):
        yield panel
    hidden = hidden_entities(sample)
    entities = [key for key in ids if key.is_entity()]
    described = [group for group in hidden if any(key.only_describes(group) for key in entities)]
    if _by_first_hidden(test, described):
        entities = [key for key in entities if not any(map(key.only_describes, described))]
    crossed = _crossed_ids(sample, entities)
    by_time = _first_clear(_by_time(line, test, crossed) for line in lines)
    # An id by which the rows are grouped is no input, so it takes another column to learn from.
    inputs = {column for column in sample.columns if column.kind != "id"}
    tried = () if crossed else [key for key in entities if inputs - set(key.columns)][:_MAX_IDS]
    by_id = _first_clear(_by_id(key, test.grouped(key.codes, by_id=True)) for key in tried)
    if by_id or by_time:
        yield from _in_order(by_time, by_id, _TIME_SHARE)
    elif crossed:
        reason = f"{listing(crossed)} are crossed ids, which stay on both sides."
        yield Choice(reason=reason, entities=crossed)
    else:
        yield from _without_columns(sample, test, ids, hidden, dated=bool(lines))


def _panel(
    sample: Sample, test: FoldTest, ids: Sequence[Grouping], lines: Sequence[Timeline]
) -> Choice | None:
    """Entities on a shared calendar are split by time, unless each keeps one label throughout."""
    for line in lines:
        for key in ids:
            if line.is_calendar_of(key) and not key.fixes(sample.target):
                ratio = test.grouped(key.codes, by_id=True)
                if not ratio.is_clear:
                    return None
                later = test.forward(line.codes)
                evidence = _drift(later) if later.is_clear else _evidence(ratio, "new ones")
                reason = (
                    f"The same {len(key.sizes):,} values of {key.names[0]!r} recur through time, "
                    f"so the model will meet them again later. {evidence}"
                )
                return _time_choice(line, reason, ratio, key.names)
    return None


def _crossed_ids(sample: Sample, entities: Sequence[Grouping]) -> tuple[str, ...]:
    """The likeliest id and those that cross it, unless the label belongs to one of them."""
    if any(key.fixes(sample.target) for key in entities):
        return ()
    others = [key for key in entities[1:] if key.is_crossed_with(entities[0])]
    others = [key for key in others if entities[0].is_crossed_with(key)]
    return tuple(key.names[0] for key in (entities[0], *others[:3])) if others else ()


def _without_columns(
    sample: Sample,
    test: FoldTest,
    ids: Sequence[Grouping],
    hidden: Sequence[Grouping],
    *,
    dated: bool,
) -> Iterator[Choice]:
    """No id or date explains the rows. What only repeats an ordinary category is no entity."""
    hidden = [
        group
        for group in hidden
        if not any(len(group.sizes) <= len(k.sizes) and group.fixes(k.columns[0]) for k in ids)
    ]
    by_hidden = _by_first_hidden(test, hidden)
    by_order = None
    if not dated and (order := row_order(sample)):
        by_order = _by_time(order, test, ())
    few_classes = len(sample.target.counts) <= _MAX_CLASSES_IN_BLOCKS
    if not by_hidden and few_classes and is_sorted_by_target(sample):
        ratio = test.grouped(even_blocks(len(sample)))
        reason = f"Neighbouring rows are alike. {_evidence(ratio, 'new blocks of rows')}"
        by_hidden = Choice("blocks", reason, ratio=ratio.value) if ratio.is_large else None
    yield from _in_order(by_order, by_hidden, _ORDER_SHARE)


def _in_order(by_time: Choice | None, by_group: Choice | None, share: float) -> list[Choice]:
    choices = [choice for choice in (by_time, by_group) if choice]
    if by_time and by_group and by_time.ratio - 1 < share * (by_group.ratio - 1):
        choices.reverse()
    return choices


def _first_clear(choices: Iterator[Choice | None]) -> Choice | None:
    return next(filter(None, choices), None)


def _evidence(ratio: Ratio, held_out: str) -> str:
    return (
        f"A small model's error on {held_out} is {ratio.value:.2f} times that on rows held out "
        "at random."
    )


def _by_id(ids: Grouping, ratio: Ratio) -> Choice | None:
    (name,) = ids.names
    reason = f"Rows with the same {name!r} are alike. {_evidence(ratio, 'new ones')}"
    return Choice("group", reason, group=name, ratio=ratio.value) if ratio.is_clear else None


def _by_first_hidden(test: FoldTest, hidden: Sequence[Grouping]) -> Choice | None:
    ratios = ((group, test.grouped(group.codes, by_id=group.is_identifiable)) for group in hidden)
    return _first_clear(_by_hidden(*pair) for pair in islice(ratios, _MAX_HIDDEN))


def _by_hidden(groups: Grouping, ratio: Ratio) -> Choice | None:
    if not ratio.is_large:
        return None
    rows = "Consecutive rows" if groups.consecutive else "Rows"
    reason = (
        f"{rows} with the same {listing(groups.names, 4)} are alike, as those of one person or "
        f"object would be. {_evidence(ratio, 'new groups')}"
    )
    split: Literal["blocks", "group"] = "blocks" if groups.consecutive else "group"
    return Choice(split, reason, split_by=groups.names, ratio=ratio.value)


def _by_time(line: Timeline, test: FoldTest, entities: tuple[str, ...]) -> Choice | None:
    """Even with no lasting drift, a random split lets a model fill in between close times."""
    ratio = test.forward(line.codes)
    if ratio.is_clear and (line.columns or ratio.value >= LARGE_RATIO):
        doubt = "" if line.columns else " That takes the file to be in order of time."
        return _time_choice(line, _drift(ratio) + doubt, ratio, entities)
    if line.columns and (ratio := test.grouped(line.stretches(), by_id=True)).is_clear:
        reason = f"Rows close in time are alike. {_evidence(ratio, 'new stretches of time')}"
        return _time_choice(line, reason, ratio, entities)
    return None


def _drift(ratio: Ratio) -> str:
    return f"The data drifts. {_evidence(ratio, 'later rows')}"


def _time_choice(line: Timeline, reason: str, ratio: Ratio, entities: tuple[str, ...]) -> Choice:
    """The setting ``time`` takes one column with no missing value."""
    if len(line.columns) == 1 and not np.isnan(line.columns[0].values).any():
        return Choice("time", reason, time=line.names[0], entities=entities, ratio=ratio.value)
    return Choice("time", reason, split_by=line.names, entities=entities, ratio=ratio.value)
