"""How much work a job is, from its shapes alone, so that a plan never depends on the clock.

The unit is one multiply-add in a matrix product. Everything else counts as the number of those
that take as long.
"""

import math
from itertools import pairwise

from rung.engine.kernels.encoding import LAZY_LEVELS
from rung.nets.dense import Layout
from rung.settings import Recipe

VECTOR = 16  # the same on every machine, so that plans are too
ROW, CELL, UNIT, DROPPED_UNIT, SMOOTH_UNIT, TERM = 2500, 32, 5, 6, 4, 6
PARAMETER, PIECE, LAZY_ROW = 25, 20, 25
JOB, JOB_PARAMETER, BINNED_CELL = 8e7, 420, {"quantile": 2600, "tree": 6700}


def widths_of(outputs: int, recipe: Recipe) -> list[int]:
    """Each layer's width, rounded up to whole vectors."""
    return [math.ceil(units / VECTOR) * VECTOR for units in (*recipe.hidden, outputs)]


def steps_of(recipe: Recipe, rows: int) -> tuple[int, int]:
    """The steps in one epoch, of which the last may be short, and in the whole job."""
    per_epoch = math.ceil(rows / (recipe.batch_size or rows))
    return per_epoch, max(math.ceil(recipe.epochs * per_epoch - 1e-9), 1)


def row_cost(layout: Layout, outputs: int, recipe: Recipe) -> float:
    """The work of training on one row, with its share of a full batch's step left out."""
    widths = widths_of(outputs, recipe)
    products = 2 * layout.numbers * widths[0] + 3 * sum(a * b for a, b in pairwise(widths))
    unit = UNIT + DROPPED_UNIT * bool(recipe.dropout) + SMOOTH_UNIT * (recipe.activation != "relu")
    terms = 2 * len(layout.binned) * bool(recipe.bins) + len(layout.levels)
    lazy = sum(levels > LAZY_LEVELS for levels in layout.levels)
    cells = layout.numbers + terms + outputs
    first = (TERM * terms + LAZY_ROW * lazy) * widths[0]
    return ROW + CELL * cells + products + unit * sum(widths) + first


def step_cost(layout: Layout, outputs: int, recipe: Recipe) -> float:
    """The work of one update of the parameters."""
    widths, pieces = widths_of(outputs, recipe), len(layout.binned) * recipe.bins
    rows = layout.numbers + pieces + sum(n for n in layout.levels if n <= LAZY_LEVELS)
    parameters = rows * widths[0] + sum(a * b for a, b in pairwise(widths))
    return PARAMETER * parameters + PIECE * pieces * widths[0]


def cost(layout: Layout, outputs: int, recipe: Recipe, rows: int) -> float:
    """The work of one job on ``rows`` training rows, in equivalent multiply-adds."""
    rows = max(rows, 1)
    per_epoch, steps = steps_of(recipe, rows)
    widths, binned = widths_of(outputs, recipe), len(layout.binned) * bool(recipe.bins)
    inputs = layout.numbers + binned * recipe.bins + sum(layout.levels)
    parameters = sum(a * b for a, b in pairwise([inputs, *widths]))
    cutting = BINNED_CELL[recipe.binning] * binned * min(rows + 2048, 16384)
    passes = steps / per_epoch * rows * row_cost(layout, outputs, recipe)
    updates = steps * step_cost(layout, outputs, recipe)
    return JOB + JOB_PARAMETER * parameters + cutting + passes + updates
