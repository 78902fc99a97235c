"""Activations and inverted dropout (Srivastava et al., 2014), forwards and backwards."""

import numpy as np

from rung.engine.kernels.memory import ELU, LEAKY_RELU, RELU, SIGMOID, SWISH
from rung.engine.kernels.simd import (
    LANES,
    Pointer,
    Record,
    Vector,
    floats,
    if_less,
    kernel,
    load,
    low_bits_as_exponent,
    store,
    uniform,
    vector,
)

ROUNDER = 1.5 * 2**23 + 127  # added to x, leaves round(x) + 127 in a float's lowest bits


@kernel
def exponential_parts(x: Vector) -> tuple[Vector, Vector]:
    """2ⁿ and eʳ − 1, where x = n·ln 2 + r with n whole. The second is a Taylor series."""
    x = if_less(x, -87.0, -87.0, if_less(87.0, x, 87.0, x))
    rounded = x * 1.4426950408889634 + ROUNDER
    n = rounded - ROUNDER
    r = x - n * 0.693359375 + n * 2.12194440e-4  # ln 2 in two parts, of which the first is exact
    series = 1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))
    return low_bits_as_exponent(rounded), r + r * r * series


@kernel
def exp(x: Vector) -> Vector:
    """eˣ in each lane, with x clamped to ±87."""
    power, rest = exponential_parts(x)
    return power + power * rest


@kernel
def value_and_slope(kind: int, parameter: float, z: Vector) -> tuple[Vector, Vector]:
    """An activation other than ReLU at ``z``, and its derivative."""
    if kind == LEAKY_RELU:
        slope = if_less(0.0, z, 1.0, parameter)
        return z * slope, slope
    if kind == SIGMOID:
        gate = 1.0 / (1.0 + exp(0.0 - z))
        return gate, gate * (1.0 - gate)
    if kind == SWISH:
        gate = 1.0 / (1.0 + exp(z * -parameter))
        return z * gate, gate + parameter * z * gate * (1.0 - gate)
    power, rest = exponential_parts(z if kind == ELU else z + z)
    less_one = power * rest + (power - 1.0)
    if kind == ELU:
        below = parameter * less_one
        return if_less(0.0, z, z, below), if_less(0.0, z, 1.0, below + parameter)
    tanh = less_one / (less_one + 2.0)
    return tanh, 1.0 - tanh * tanh


@kernel
def random_bits(net: Record) -> int:
    """The next 63 bits of the job's own SplitMix64 stream (Steele et al., 2014)."""
    z = np.uint64(net.random) + np.uint64(0x9E3779B97F4A7C15)
    net.random = z
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@kernel
def activate(net: Record, layer: Record, rows: int, training: bool) -> None:
    """Replace a layer's sums with its outputs, and keep their slopes for the backward pass.

    ``keep`` is 1 for a real unit and 0 for padding. ReLU's slope can be read from its output.
    """
    output, slopes, keep = floats(layer.output), floats(layer.slope), floats(layer.keep)
    kind, parameter, width, stride = net.activation, net.parameter, layer.width, layer.stride
    share = layer.dropout if training else 0.0
    key = random_bits(net) if share > 0 else 0
    boost = vector(1 / (1 - share))
    for j in range(0, width, LANES):
        kept = load(keep, j) * boost
        for row in range(rows):
            at = row * stride + j
            z, factor = load(output, at), kept
            if share > 0:
                factor = if_less(uniform(key + at), share, 0.0, kept)
            if kind == RELU:
                store(output, at, if_less(z, 0.0, 0.0, z * factor))
            else:
                value, slope = value_and_slope(kind, parameter, z)
                store(output, at, value * factor)
                store(slopes, at, slope * factor)


@kernel
def through_activation(net: Record, layer: Record, rows: int, first: int, last: int) -> None:
    """Turn the gradient of the outputs ``first`` to ``last`` into that of their sums."""
    output, slopes, delta = floats(layer.output), floats(layer.slope), floats(layer.delta)
    relu, stride, boost = net.activation == RELU, layer.stride, vector(1 / (1 - layer.dropout))
    for row in range(rows):
        for at in range(row * stride + first, row * stride + last, LANES):
            slope = if_less(0.0, load(output, at), boost, 0.0) if relu else load(slopes, at)
            store(delta, at, load(delta, at) * slope)


@kernel
def add_bias_gradient(gradient: Pointer, layer: Record, rows: int) -> None:
    """Add the sum of the layer's ``delta`` over the rows to the gradient of its bias."""
    delta, stride = floats(layer.delta), layer.stride
    for j in range(0, layer.width, LANES):
        total = load(gradient, layer.bias + j)
        for row in range(rows):
            total += load(delta, row * stride + j)
        store(gradient, layer.bias + j, total)
