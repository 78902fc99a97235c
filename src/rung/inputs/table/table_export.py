"""What an exported table model reads, and how a program makes that from a row."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rung.core.errors import listing
from rung.core.graphs import BATCH, GraphInput, Processing, Shape
from rung.data.reading.gathering import Levels
from rung.data.reading.identifiers import personal_data
from rung.data.reading.missing import given_values
from rung.data.schema import LARGEST, Field
from rung.data.table import Column
from rung.inputs.table.table_fields import Schema
from rung.inputs.table.table_text import TextScores
from rung.inputs.text import exports
from rung.nets.dense import Layout
from rung.settings import Reading

KEYS = (
    "A category's cell is matched by its key: the cell without outer spaces, in Unicode's NFKC and "
    "case-folded, with `1.0` written as `1`. A gap's key is empty."
)
VALUES = (
    "Read each number as a plain float, with `45%` as 0.45, and each date as seconds since 1970."
)
_NUMBERS = (
    "The input `numbers` has a column for each entry of `numbers`. Take the `part` of the cell in "
    f"`column`, subtract `centre`, divide by `scale`, and clip to ±{LARGEST:,.0f}. A part that a "
    "gap leaves unknown gives 0. The part `value` is the cell itself, and `gap` is 1 for a gap "
    "and otherwise 0."
)
_OF_KINDS = {
    "date": "A date also has the parts `day of year` and `day of month`, both from 0, `weekday`, "
    "with Monday as 0, and `hour`, with its fraction.",
    "labels": "The part `has X` is 1 where the cell, cut at `separator`, lists X, and otherwise 0.",
}
_LOG = "The part `log` is the logarithm to base 10 of the absolute value, and is unknown for 0."
_MISSING = (
    "A cell is a gap if `missing` lists it under its column, as a number or as text in lower case."
)
_CASED = "The keys of a column whose entry in `codes` is `cased` are not case-folded."
_RARE = (
    "An entry with `by_key` gives the number that is listed under the cell's key, or else 0. These "
    "numbers come from the count and the mean target of the training rows with that key."
)
_CODES = (
    "The input `codes` has a column for each entry of `codes`: the place in `keys`, from 0, of the "
    "key of the cell in `column`. Any other key gets `other`. A null in `keys` is no key."
)
_TEXTS = (
    "Each entry of `texts` turns the free text in `column` into the columns that it `gives`. Find "
    "the text's n-grams as below, and take their rows of `rarity`. Scale that vector to unit "
    "length, and multiply it by their rows of `weights`. With no n-gram, the result is 0."
)


def inputs(layout: Layout) -> tuple[GraphInput, GraphInput]:
    """The graph's two inputs: scaled numbers and category codes."""

    def codes(shape: Shape) -> Tensor:
        return (torch.rand(shape) * (torch.tensor(layout.levels) + 1)).int() - 1

    return (
        GraphInput("numbers", (BATCH, layout.numbers)),
        GraphInput("codes", (BATCH, len(layout.levels)), codes),
    )


def table_preprocessing(
    schema: Schema, scorers: Sequence[TextScores], reading: Reading
) -> Processing:
    """The preprocessing that turns a row into those inputs."""
    fields = schema.fields
    numbers = [entry for field in fields for entry in _numbers(field)]
    codes = [
        {"column": f.type.name, "keys": f.coded_keys, "other": len(f.levels) if f.pooled else -1}
        | ({"cased": True} if f.type.cased else {})
        for f in fields
        if f.codes
    ]
    kinds = {field.type.kind for field in fields}
    steps = [VALUES, _NUMBERS] if numbers else []
    steps += [step for kind, step in _OF_KINDS.items() if kind in kinds]
    steps += [KEYS, _CODES] if codes else []
    steps += [_RARE] if any(field.rare for field in fields) else []
    if any(field.type.cased for field in fields):
        steps.append(_CASED)
    if any(scaler.part == "log" for field in fields for scaler in field.scalers):
        steps.append(_LOG)
    encoding = Processing(tuple(steps), facts={"numbers": numbers, "codes": codes})
    return _personal(schema) + _missing(schema, reading) + _texts(scorers) + encoding


def _identifies(field: Field) -> bool:
    cells = [*filter(None, field.spellings), *(field.rare.keys if field.rare else ())]
    column = Column(field.type, np.arange(len(cells), dtype=np.int32), cells)
    return bool(field.codes and personal_data(field.type.name, Levels.of_column(column)))


def _personal(schema: Schema) -> Processing:
    """A schema of version 1 does not say which inputs identify people, but its levels do."""
    identifying = [
        field.type.name for field in schema.fields if schema.version == 1 and _identifies(field)
    ]
    if not (names := [*schema.personal, *identifying]):
        return Processing()
    step = (
        f"Guard these files as you would the training data. They hold values of {listing(names)}, "
        "which identify people or groups, and what the model learned of each one's outcome."
    )
    return Processing((step,), facts={"personal": list(names)})


def _missing(schema: Schema, reading: Reading) -> Processing:
    listed = {c.name: [*c.missing, *sorted(given_values(reading, c.name))] for c in schema.inputs}
    listed = {name: values for name, values in listed.items() if values}
    return Processing((_MISSING,), facts={"missing": listed}) if listed else Processing()


def _numbers(field: Field) -> Iterator[dict[str, Any]]:
    column = {"column": field.type.name}
    if rare := field.rare:
        for values in rare.values:
            yield column | {"by_key": dict(zip(rare.keys, values, strict=True))}
        return
    column |= {"separator": field.separator} if field.type.kind == "labels" else {}
    for scaler in field.scalers:
        yield column | {"part": scaler.part, "centre": scaler.centre, "scale": scaler.scale}


def _texts(scorers: Sequence[TextScores]) -> Processing:
    if not scorers:
        return Processing()
    entries, files = [], dict[str, Any]()
    for place, text in enumerate(scorers):
        arrays = {"hashes": text.ngrams.hashes, "rarity": text.rarity, "weights": text.weights}
        names = {part: f"text-{place}-{part}.npy" for part in arrays}
        entries.append({"column": text.name, "gives": text.names, **names})
        files |= {names[part]: array for part, array in arrays.items()}
    longest = max((text.ngrams for text in scorers), key=lambda ngrams: ngrams.characters)
    scoring = Processing((_TEXTS,), facts={"texts": entries}, files=files)
    return scoring + exports.ngram_steps(longest, "the entry's `hashes`")
