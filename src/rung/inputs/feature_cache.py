"""The last frozen features that were computed, kept for the next preparation of the same data.

Each round of ``improve`` prepares its data again, and would spend most of its time in the encoder.
"""

from collections.abc import Callable, Sequence
from hashlib import blake2b

import numpy as np
from torch import nn

_MAX_BYTES = 256_000_000
_last: dict[bytes, np.ndarray] = {}


def cached_features(
    compute: Callable[[], np.ndarray], encoder: nn.Module, inputs: Sequence[np.ndarray], how: object
) -> np.ndarray:
    """The result of ``compute``, which depends only on the weights of ``encoder``, on ``inputs``
    and on the ``repr`` of ``how``."""
    arrays = [*(tensor.numpy(force=True) for tensor in encoder.state_dict().values()), *inputs]
    digest = blake2b(repr((how, [array.shape for array in arrays])).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    if (features := _last.get(key := digest.digest())) is None:
        _last.clear()
        if (features := compute()).nbytes > _MAX_BYTES:
            return features
        _last[key] = features
    return features.copy()
