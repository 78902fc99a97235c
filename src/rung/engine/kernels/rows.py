"""Matrices whose rows are whole vectors of the processor, and what kernels do with two rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rung.engine.kernels.simd import INT, LANES, Pointer, kernel, lane_sum, load, store, vector

LINE = 16
"""The floats in a line of the cache."""


def aligned(rows: int, width: int) -> np.ndarray:
    """Zeros, with each row padded to whole lines of the cache. Training leaves the padding zero."""
    stride = -(-width // LINE) * LINE
    room = np.zeros(rows * stride + LINE, np.float32)
    start = -(room.ctypes.data // 4) % LINE
    return room[start : start + rows * stride].reshape(rows, stride)


@intrinsic
def _prefetch(context: Any, pointer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, INT(1), INT(3), INT(1)])

    return types.void(pointer, types.int64), generate


@kernel
def fetch(matrix: Pointer, start: int, width: int) -> None:
    """Prefetch a row that is needed soon."""
    for at in range(start, start + width, LINE):
        _prefetch(matrix, at)


@kernel
def dot(first: Pointer, first_at: int, second: Pointer, second_at: int, width: int) -> float:
    """The dot product of two rows, each given by a matrix and an offset."""
    total = vector(0.0)
    for at in range(0, width, LANES):
        total += load(first, first_at + at) * load(second, second_at + at)
    return lane_sum(total)


@kernel
def add(target: Pointer, to: int, factor: float, source: Pointer, start: int, width: int) -> None:
    """Add ``factor`` times a row of ``source`` to a row of ``target`` (axpy)."""
    for at in range(0, width, LANES):
        store(target, to + at, load(target, to + at) + factor * load(source, start + at))


@kernel
def clear(target: Pointer, start: int, width: int) -> None:
    for at in range(start, start + width, LANES):
        store(target, at, vector(0.0))
