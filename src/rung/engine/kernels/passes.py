"""The forward pass, backpropagation (Rumelhart et al., 1986), and the loops that drive them.

With sums Z = A·W + b and outputs A' = f(Z), the gradient Δ of Z gives ∂W = Aᵀ·Δ, ∂b = Σ Δ, and
f'(Z₋) ⊙ (Δ·Wᵀ) for the layer below.
"""

import math

import numpy as np

from rung.engine.kernels import encoding
from rung.engine.kernels.activations import (
    activate,
    add_bias_gradient,
    random_bits,
    through_activation,
)
from rung.engine.kernels.losses import add_loss
from rung.engine.kernels.matrices import PANEL, multiply, transpose
from rung.engine.kernels.memory import ACROSS, CHUNK
from rung.engine.kernels.optimisers import update
from rung.engine.kernels.simd import (
    FLUSH_BITS,
    Pointer,
    Record,
    ahead,
    floats,
    kernel,
    longs,
    swap_flush_bits,
)

# Numba would compile a function again for each literal number that it is called with.
ZERO, ONE, SIDEWAYS, PANEL_STRIDE = (np.int64(n) for n in (0, 1, ACROSS, PANEL))
YES, NO = np.True_, np.False_


@kernel
def encode(net: Record, chosen: Pointer, rows: int) -> None:
    """Prepare the first layer's inputs and terms for the ``chosen`` rows."""
    encoding.gather_numbers(net, chosen, rows)
    encoding.pick_knots(net, rows)
    encoding.pick_levels(net, chosen, rows)
    encoding.clip_and_scale(net, rows)


@kernel
def forward(net: Record, layers: np.ndarray, rows: int, training: bool) -> None:
    """Run an encoded chunk to the last layer's outputs, and transpose those to ``net.logits``."""
    parameters = floats(net.parameters)
    inputs = (floats(net.scaled_inputs), ONE, SIDEWAYS)
    for index in range(len(layers)):
        layer = layers[index]
        output = (floats(layer.output), layer.stride)
        weight = (ahead(parameters, layer.weight), layer.stride)
        bias = (ahead(parameters, layer.bias), ZERO)
        multiply(output, bias, inputs, weight, (rows, layer.inputs, layer.width))
        if index == 0:
            encoding.apply_terms(net, layer, rows, NO)
        if index < len(layers) - 1:
            activate(net, layer, rows, training)
        else:
            transpose((floats(net.logits), SIDEWAYS), output, rows, layer.width)
        inputs = (output[0], layer.stride, ONE)


@kernel
def backward(net: Record, layers: np.ndarray, rows: int) -> None:
    """Backpropagate from the logits, adding to the gradient of every parameter and knot."""
    gradient, last = floats(net.gradient), layers[len(layers) - 1]
    transpose((floats(last.delta), last.stride), (floats(net.logits), SIDEWAYS), last.width, rows)
    for index in range(len(layers) - 1, -1, -1):
        layer, below = layers[index], layers[max(index - 1, 0)]
        delta, total = floats(layer.delta), (ahead(gradient, layer.weight), layer.stride)
        inputs = (floats(below.output), ONE, below.stride)
        if index == 0:
            inputs = (floats(net.inputs), SIDEWAYS, ONE)
        add_bias_gradient(gradient, layer, rows)
        multiply(total, total, inputs, (delta, layer.stride), (layer.inputs, rows, layer.width))
        if index == 0:
            break
        panel, zeros = (floats(net.panel), PANEL_STRIDE), (floats(net.zeros), ZERO)
        for j in range(0, below.width, PANEL):
            width = min(below.width - j, PANEL)
            weight = ahead(floats(net.parameters), layer.weight + j * layer.stride)
            transpose(panel, (weight, layer.stride), width, layer.width)
            result = (ahead(floats(below.delta), j), below.stride)
            multiply(result, zeros, (delta, layer.stride, ONE), panel, (rows, layer.units, width))
            through_activation(net, below, rows, j, j + width)
    encoding.apply_terms(net, layers[0], rows, YES)


def descend(
    net: Record,
    layers: np.ndarray,
    heads: np.ndarray,
    spans: np.ndarray,
    order: np.ndarray,
    rates: np.ndarray,
    chunks: int,
) -> None:
    """Take a step at each of ``rates``, but pause after ``chunks`` chunks, even within a batch.

    ``order`` lists the training rows. It is shuffled as it is used, by Fisher and Yates's method.
    """
    first_step, denormals = net.step, swap_flush_bits(FLUSH_BITS)
    while chunks > 0 and net.step - first_step < len(rates) and math.isfinite(net.loss):
        rate, at = rates[net.step - first_step], net.position
        begin = at // net.batch_size * net.batch_size
        end = min(begin + net.batch_size, len(order))
        rows, chosen = min(end - at, CHUNK), ahead(longs(order.ctypes.data), at)
        for row in range(rows):
            other = random_bits(net) % (len(order) - at - row)
            chosen[row], chosen[row + other] = chosen[row + other], chosen[row]
        if at == begin:
            encoding.make_knots(net, layers[0])
        decay = math.log(max(1 - rate * net.weight_decay, 1e-30))
        encode(net, chosen, rows)
        encoding.touch_levels(net, layers[0], spans, rows, decay)
        forward(net, layers, rows, YES)
        add_loss(net, heads, chosen, rows, net.smoothing, (end - begin) * len(heads))
        backward(net, layers, rows)
        if at + rows == end:
            encoding.through_knots(net, layers[0])
            update(net, spans, rate)
            net.step, net.span_count = net.step + 1, net.fixed_spans
            net.log_decay += decay
        net.position, net.seen = (at + rows) % len(order), net.seen + rows
        chunks -= 1
    swap_flush_bits(denormals)


def evaluate(
    net: Record, layers: np.ndarray, heads: np.ndarray, examples: np.ndarray, outputs: np.ndarray
) -> None:
    """In eval mode, fill ``outputs`` if it has rows, and add the loss of any ``heads``."""
    denormals = swap_flush_bits(FLUSH_BITS)
    if not net.knots_made:
        encoding.make_knots(net, layers[0])
    last = layers[len(layers) - 1]
    for at in range(0, len(examples), CHUNK):
        rows, chosen = min(len(examples) - at, CHUNK), ahead(longs(examples.ctypes.data), at)
        encode(net, chosen, rows)
        forward(net, layers, rows, NO)
        add_loss(net, heads, chosen, rows, 0.0, rows)
        for row in range(min(rows, len(outputs))):
            for unit in range(last.units):
                outputs[at + row, unit] = floats(last.output)[row * last.stride + unit]
    swap_flush_bits(denormals)
