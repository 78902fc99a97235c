"""Each head's loss and its gradient. Logits are transposed, so that each lane is an example."""

import numpy as np

from rung.engine.kernels.activations import exp
from rung.engine.kernels.memory import ACROSS, BINARY, MAE, MSE, MULTICLASS
from rung.engine.kernels.simd import (
    LANES,
    Pointer,
    Record,
    Vector,
    absolute,
    ahead,
    floats,
    if_less,
    kernel,
    lane_sum,
    load,
    log,
    store,
    vector,
)


@kernel
def sign(x: Vector) -> Vector:
    return if_less(0.0, x, 1.0, if_less(x, 0.0, -1.0, 0.0))


@kernel
def cross_entropy(
    logits: Pointer, classes: int, target: Vector, smoothing: float, factor: Vector
) -> Vector:
    """Return −Σ q·log p for the smoothed labels q, and replace the logits with factor·(p − q)."""
    largest = load(logits, 0)
    for k in range(1, classes):
        z = load(logits, k * ACROSS)
        largest = if_less(largest, z, z, largest)
    other = vector(smoothing / classes)
    right = other + (1 - smoothing)
    total, expected = vector(0.0), vector(0.0)
    for k in range(classes):
        z = load(logits, k * ACROSS) - largest
        expected += z * if_less(absolute(target - k), 0.5, right, other)
        z = exp(z)
        total += z
        store(logits, k * ACROSS, z)
    inverse = 1.0 / total
    for k in range(classes):
        label = if_less(absolute(target - k), 0.5, right, other)
        store(logits, k * ACROSS, (load(logits, k * ACROSS) * inverse - label) * factor)
    return log(total) - expected


@kernel
def one_output(
    kind: int, z: Vector, target: Vector, smoothing: float, beta: float
) -> tuple[Vector, Vector]:
    """The loss of a binary or a regression head, and its derivative."""
    if kind == BINARY:
        label = target * (1 - smoothing) + smoothing / 2
        small = exp(0.0 - absolute(z))
        loss = if_less(z, 0.0, 0.0, z) - z * label + log(1.0 + small)
        return loss, if_less(z, 0.0, small, 1.0) / (1.0 + small) - label
    error = z - target
    size = absolute(error)
    if kind == MSE:
        return error * error, error + error
    if kind == MAE:
        return size, sign(error)
    loss = if_less(size, beta, error * error * (0.5 / beta), size - beta / 2)
    return loss, if_less(size, beta, error / beta, sign(error))


@kernel
def add_loss(
    net: Record, heads: np.ndarray, chosen: Pointer, rows: int, smoothing: float, divisor: int
) -> None:
    """Add Σ weight·loss to ``net.loss``, and replace the logits with its gradient / ``divisor``."""
    all_targets, all_weights = floats(net.targets), floats(net.weights)
    targets, weights = floats(net.chunk_targets), floats(net.chunk_weights)
    total = vector(0.0)
    for index in range(len(heads)):
        head = heads[index]
        store(weights, (rows - 1) // LANES * LANES, vector(0.0))
        for row in range(rows):
            at = chosen[row] * len(heads) + index
            targets[row], weights[row] = all_targets[at], all_weights[at]
        for row in range(0, rows, LANES):
            logits = ahead(floats(net.logits), head.start * ACROSS + row)
            target, weight = load(targets, row), load(weights, row)
            factor = weight * (1 / divisor)
            if head.loss == MULTICLASS:
                loss = cross_entropy(logits, head.classes, target, smoothing, factor)
            else:
                loss, slope = one_output(head.loss, load(logits, 0), target, smoothing, net.beta)
                store(logits, 0, slope * factor)
            total += if_less(0.0, weight, weight * loss, 0.0)
    net.loss += lane_sum(total)
