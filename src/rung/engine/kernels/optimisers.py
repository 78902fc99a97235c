"""Penalties, clipping and the update rules of ``torch.optim``, span by span.

Weight decay is decoupled for every rule (Loshchilov and Hutter, 2019).
"""

import math

import numpy as np

from rung.engine.kernels.losses import sign
from rung.engine.kernels.memory import ADAM, MOMENTUM, RMSPROP
from rung.engine.kernels.simd import (
    LANES,
    Record,
    floats,
    kernel,
    lane_sum,
    load,
    sqrt,
    store,
    vector,
)


@kernel
def through_scales(net: Record, spans: np.ndarray) -> None:
    """Backpropagate through the columns' learned scales.

    So far, a column's rows W hold the gradient G of s·W. Then ∂s = ⟨G, W⟩, and ∂W = s·G.
    """
    parameters, gradient = floats(net.parameters), floats(net.gradient)
    for index in range(net.span_count):
        span = spans[index]
        if span.column >= 0:
            scale, product = parameters[net.scale + span.column], vector(0.0)
            for at in range(span.offset, span.offset + span.length, LANES):
                g = load(gradient, at)
                product += g * load(parameters, at)
                store(gradient, at, g * scale)
            gradient[net.scale + span.column] += lane_sum(product)


@kernel
def penalise(net: Record, spans: np.ndarray) -> float:
    """Add the gradients of L1 and L2, and return the norm of the whole gradient."""
    parameters, gradient, total = floats(net.parameters), floats(net.gradient), 0.0
    for index in range(net.span_count):
        span = spans[index]
        l1, l2, squares = vector(span.l1), vector(span.l2), vector(0.0)
        for at in range(span.offset, span.offset + span.length, LANES):
            w = load(parameters, at)
            g = load(gradient, at) + l2 * w + l1 * sign(w)
            store(gradient, at, g)
            squares += g * g
        total += lane_sum(squares)
    return math.sqrt(total)


@kernel
def update(net: Record, spans: np.ndarray, rate: float) -> None:
    """Take one step, and leave the gradient at zero."""
    if net.learns_scale:
        through_scales(net, spans)
    clip = vector(min(net.clip_norm / (penalise(net, spans) + 1e-6), 1.0) if net.penalised else 1.0)
    parameters, gradient = floats(net.parameters), floats(net.gradient)
    means, squares, rule = floats(net.mean), floats(net.square), net.optimiser
    beta1, beta2, epsilon, size = net.momentum, net.beta2, net.epsilon, rate
    if rule == ADAM:  # both corrections of bias fold into the step size and ε
        root = math.sqrt(1 - beta2 ** (net.step + 1.0))
        size, epsilon = rate * root / (1 - beta1 ** (net.step + 1.0)), epsilon * root
    for index in range(net.span_count):
        span = spans[index]
        shrink = vector(1 - rate * net.weight_decay * span.decays)
        for at in range(span.offset, span.offset + span.length, LANES):
            g = load(gradient, at) * clip
            direction = g
            if rule == MOMENTUM or rule == ADAM:  # noqa: SIM109 (a tuple would compile slowly)
                direction = beta1 * load(means, at) + g * (1 - beta1 if rule == ADAM else 1.0)
                store(means, at, direction)
            if rule >= RMSPROP:
                square = beta2 * load(squares, at) + (1 - beta2) * g * g
                store(squares, at, square)
                direction /= sqrt(square) + epsilon
            store(parameters, at, load(parameters, at) * shrink - size * direction)
            store(gradient, at, vector(0.0))
