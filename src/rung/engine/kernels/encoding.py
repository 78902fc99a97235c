"""The first layer, without ever expanding its encodings.

One-hot times W is a row of W. A thermometer encoding times W is a straight line between two
*knots*: neighbouring rows of W's running sum. So both are a few *terms*, each a picked row times a
share, and their gradient is the same rows in reverse. Knots lie after the layer's own rows.
"""

import math
from typing import Any

import numpy as np

from rung.engine.kernels.matrices import PANEL
from rung.engine.kernels.memory import ACROSS
from rung.engine.kernels.simd import (
    LANES,
    Pointer,
    Record,
    ahead,
    doubles,
    floats,
    if_less,
    ints,
    kernel,
    load,
    loader,
    longs,
    sqrt,
    store,
    vector,
)

LAZY_LEVELS = 512  # in a column with more levels, a step updates only the rows that it used


@kernel
def make_knots(net: Record, layer: Record) -> None:
    """Compute the knots from the weights.

    Knot k is the sum of a column's first k rows, less the centres times all its rows.
    """
    weight, bins, stride = floats(net.parameters), net.bins, layer.stride
    for column in range(net.binned_count):
        centres = ahead(floats(net.centres), column * bins)
        for j in range(0, layer.width, LANES):
            pieces = ahead(weight, (net.number_count + column * bins) * stride + j)
            knots = ahead(weight, (net.first_knot + column * (bins + 1)) * stride + j)
            total = vector(0.0)
            for k in range(bins):
                total -= centres[k] * load(pieces, k * stride)
            store(knots, 0, total)
            for k in range(bins):
                total += load(pieces, k * stride)
                store(knots, (k + 1) * stride, total)


@kernel
def through_knots(net: Record, layer: Record) -> None:
    """Backpropagate from the knots to the pieces' weights.

    Piece k's gradient is that of the knots above it, less its centre times that of them all.
    """
    gradient, bins, stride = floats(net.gradient), net.bins, layer.stride
    for column in range(net.binned_count):
        centres, slopes = ahead(floats(net.centres), column * bins), floats(net.slopes)
        for j in range(0, layer.width, LANES):
            pieces = ahead(gradient, (net.number_count + column * bins) * stride + j)
            knots = ahead(gradient, (net.first_knot + column * (bins + 1)) * stride + j)
            total, above = vector(0.0), vector(0.0)
            for k in range(bins + 1):
                total += load(knots, k * stride)
            for k in range(bins - 1, -1, -1):
                above += load(knots, (k + 1) * stride)
                store(knots, (k + 1) * stride, vector(0.0))
                if slopes[column * bins + k] > 0:
                    store(pieces, k * stride, above - centres[k] * total)
            store(knots, 0, vector(0.0))


@kernel
def gather_numbers(net: Record, chosen: Pointer, rows: int) -> None:
    """Copy the ``chosen`` rows' numbers into the chunk's inputs, transposed."""
    numbers, inputs, count = floats(net.numbers), floats(net.inputs), net.number_count
    for row in range(rows):
        example = ahead(numbers, chosen[row] * count)
        for column in range(count):
            inputs[column * ACROSS + row] = example[column]


@kernel
def pick_knots(net: Record, rows: int) -> None:
    """List the two terms of each binned number.

    The sum of a thermometer encoding is the knot below a value, plus the way to the next.
    """
    bins, scale = net.bins, ahead(floats(net.parameters), net.scale)
    for index in range(net.binned_count):
        column, at = longs(net.binned)[index], 2 * index * ACROSS
        edges = ahead(floats(net.edges), index * (bins + 1))
        slopes = ahead(floats(net.slopes), index * bins)
        picks, shares = ahead(ints(net.picks), at), ahead(floats(net.shares), at)
        scaled, first = ahead(floats(net.scaled_shares), at), net.first_knot + index * (bins + 1)
        for row in range(0, rows, LANES):
            x, place = load(floats(net.inputs), column * ACROSS + row), vector(0.0)
            for k in range(bins):
                risen = (x - edges[k]) * slopes[k]
                risen = if_less(0.0, risen, risen, 0.0)
                place += if_less(risen, 1.0, risen, 1.0)
            store(shares, row, place)
        factor = scale[column]
        for row in range(rows):
            below = min(np.int32(shares[row]), bins - 1)
            way = shares[row] - np.float32(below)
            rest = np.float32(1) - way
            picks[row], picks[ACROSS + row] = first + below, first + below + 1
            shares[row], shares[ACROSS + row] = rest, way
            scaled[row], scaled[ACROSS + row] = rest * factor, way * factor


@kernel
def pick_levels(net: Record, chosen: Pointer, rows: int) -> None:
    """List the term of each category. An unknown level gets a share of zero."""
    codes, count = ints(net.codes), net.category_count
    for column in range(count):
        at = (2 * net.binned_count + column) * ACROSS
        start, levels = longs(net.level_starts)[column], longs(net.level_counts)[column]
        scale = floats(net.parameters)[net.scale + net.number_count + column]
        picks, shares, scaled = ints(net.picks), floats(net.shares), floats(net.scaled_shares)
        for row in range(rows):
            code = codes[chosen[row] * count + column]
            known = (code >= 0) & (code < levels)
            picks[at + row] = start + code * known
            shares[at + row], scaled[at + row] = known, scale * known


@kernel
def clip_and_scale(net: Record, rows: int) -> None:
    """Apply any soft clip, and each column's scale, to the chunk's numbers."""
    inputs, scaled, clip = floats(net.inputs), floats(net.scaled_inputs), net.soft_clip
    for column in range(net.number_count):
        scale = floats(net.parameters)[net.scale + column]
        for at in range(column * ACROSS, column * ACROSS + rows, LANES):
            x = load(inputs, at)
            if clip:
                x = if_less(x, -1e6, -1e6, if_less(1e6, x, 1e6, x))
                x = x / sqrt(1.0 + x * x * (1 / 9))
                store(inputs, at, x)
            store(scaled, at, x * scale)


@kernel
def touch_levels(net: Record, layer: Record, spans: np.ndarray, rows: int, decay: float) -> None:
    """List the lazy rows that this step uses, and give each the weight decay that it has missed.

    ``decay`` is the logarithm of the factor by which this step will shrink them.
    """
    weight, touched_at = floats(net.parameters), longs(net.touched_at)
    decayed_to = doubles(net.decayed_to)
    for column in range(net.category_count):
        if longs(net.level_counts)[column] <= LAZY_LEVELS:
            continue
        first = (2 * net.binned_count + column) * ACROSS
        for at in range(first, first + rows):
            pick = ints(net.picks)[at]
            if floats(net.shares)[at] == 0 or touched_at[pick] > net.step:
                continue
            missed, offset = math.exp(net.log_decay - decayed_to[pick]), pick * layer.stride
            for j in range(offset, offset + layer.width, LANES):
                store(weight, j, load(weight, j) * missed)
            touched_at[pick], decayed_to[pick] = net.step + 1, net.log_decay + decay
            span = spans[net.span_count]
            span.offset, span.column = offset, net.number_count + column
            net.span_count += 1


def term_passes(lanes: int) -> Any:
    """``apply_terms`` for the ``lanes`` units from ``j``."""
    load = loader(lanes)

    @kernel
    def apply(net: Record, layer: Record, rows: int, j: int, backwards: bool) -> None:
        table = ahead(floats(net.gradient if backwards else net.parameters), j)
        sums = ahead(floats(layer.delta if backwards else layer.output), j)
        shares = floats(net.shares if backwards else net.scaled_shares)
        picks, stride, group = ints(net.picks), layer.stride, net.terms_at_once
        terms = 2 * net.binned_count + net.category_count
        for first in range(0, terms, group):
            last = min(first + group, terms)
            for row in range(rows):
                total = load(sums, row * stride)
                if backwards:
                    for term in range(first, last):
                        at = term * ACROSS + row
                        picked = picks[at] * stride
                        store(table, picked, load(table, picked) + shares[at] * total)
                else:
                    for term in range(first, last):
                        at = term * ACROSS + row
                        total += shares[at] * load(table, picks[at] * stride)
                    store(sums, row * stride, total)

    return apply


panel_terms, single_terms = term_passes(PANEL), term_passes(LANES)


@kernel
def apply_terms(net: Record, layer: Record, rows: int, backwards: bool) -> None:
    """Add the terms to the layer's sums; or, backwards, the sums' gradient to the picked rows'."""
    whole = layer.width // PANEL * PANEL
    for j in range(0, whole, PANEL):
        panel_terms(net, layer, rows, j, backwards)
    for j in range(whole, layer.width, LANES):
        single_terms(net, layer, rows, j, backwards)
