"""The records that describe one network to the kernels.

Buffers are known by their addresses, so that a call passes a few pointers, counts no references
and compiles quickly. ``rung.engine.workspace`` owns the memory and sizes it.
"""

import numpy as np

from rung.engine.kernels.simd import LANES

CHUNK = 128  # rows in one pass; a larger batch adds up the gradients of several
ACROSS = CHUNK + LANES  # stride of the buffers that have a row for each column of the table

RELU, LEAKY_RELU, ELU, SWISH, SIGMOID, TANH = range(6)
ACTIVATIONS = ("relu", "leaky_relu", "elu", "swish", "sigmoid", "tanh")
MULTICLASS, BINARY, MSE, MAE, SMOOTH_L1 = range(5)
LOSSES = ("multiclass", "binary", "mse", "mae", "smooth_l1")
SGD, MOMENTUM, RMSPROP, ADAM = range(4)
OPTIMISERS = {"sgd": SGD, "momentum": MOMENTUM, "rmsprop": RMSPROP, "adam": ADAM, "adamw": ADAM}


def record(whole: str, real: str = "") -> np.dtype:
    """A structured dtype with the int64 fields ``whole`` and the float64 fields ``real``."""
    fields = [(name, "i8") for name in whole.split()] + [(name, "f8") for name in real.split()]
    return np.dtype(fields, align=True)


NET = record(
    # Sizes and choices.
    "number_count binned_count category_count bins soft_clip learns_scale activation optimiser "
    "penalised batch_size terms_at_once "
    # Addresses of the table, [examples, columns].
    "numbers codes targets weights "
    # Addresses of the parameters, and of three arrays laid out like them.
    "parameters gradient mean square "
    # Where the scales start in those, and the first layer's row of the first knot.
    "scale first_knot "
    # Addresses of the first layer's constants.
    "binned edges slopes centres level_starts level_counts "
    # Addresses of one chunk's buffers, [columns, ACROSS].
    "inputs scaled_inputs picks shares scaled_shares chunk_targets chunk_weights logits "
    # Addresses of scratch space, and of what is known of each lazily updated row.
    "panel zeros touched_at decayed_to "
    # State.
    "fixed_spans span_count step position seen random knots_made",
    "parameter smoothing beta momentum beta2 epsilon weight_decay clip_norm log_decay loss",
)
LAYER = record(
    "inputs units width stride "  # width is units padded to whole vectors
    "weight bias "  # offsets in the parameters; a weight is [inputs, stride]
    "output delta slope keep",  # addresses: three of [CHUNK, stride], and one of [width]
    "dropout",
)
HEAD = record("loss start classes")
SPAN = record("offset length column decays", "l1 l2")  # parameters that are treated alike
