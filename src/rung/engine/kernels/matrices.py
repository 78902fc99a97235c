"""Matrix products that keep a tile of the result in registers (Goto and van de Geijn, 2008).

A small net's matrices already sit in the cache, so nothing is packed as BLAS would pack it. Row
counts are rounded up to ``TILE_ROWS``, and widths are whole vectors.
"""

from typing import Any

from rung.engine.kernels.simd import (
    LANES,
    REGISTERS,
    Pointer,
    ahead,
    kernel,
    loader,
    store,
    transpose_square,
)

TILE_ROWS = 4
PANEL = LANES * (4 if REGISTERS == 32 else 3)
DEPTH = 64  # rows of a panel that stay in the first-level cache


def panel_product(lanes: int) -> Any:
    """``multiply`` for a result that is ``lanes`` wide."""
    load = loader(lanes)

    @kernel
    def product(
        c: Pointer,
        start: Pointer,
        start_stride: int,
        a: Pointer,
        a_row: int,
        a_step: int,
        b: Pointer,
        b_stride: int,
        c_stride: int,
        rows: int,
        depth: int,
    ) -> None:
        for i in range(0, rows, TILE_ROWS):
            c0, c1 = load(start, i * start_stride), load(start, (i + 1) * start_stride)
            c2, c3 = load(start, (i + 2) * start_stride), load(start, (i + 3) * start_stride)
            column = ahead(a, i * a_row)
            for k in range(depth):
                row = load(b, k * b_stride)
                c0 += column[0] * row
                c1 += column[a_row] * row
                c2 += column[2 * a_row] * row
                c3 += column[3 * a_row] * row
                column = ahead(column, a_step)
            store(c, i * c_stride, c0)
            store(c, (i + 1) * c_stride, c1)
            store(c, (i + 2) * c_stride, c2)
            store(c, (i + 3) * c_stride, c3)

    return product


full_panel, double_panel, single_panel = (panel_product(n) for n in (PANEL, 2 * LANES, LANES))


@kernel
def multiply(
    c: tuple[Pointer, int],
    start: tuple[Pointer, int],
    a: tuple[Pointer, int, int],
    b: tuple[Pointer, int],
    shape: tuple[int, int, int],
) -> None:
    """c = start + a·b, of ``shape`` (rows, depth, width). Each is a pointer and its row stride.

    ``a`` also has a column stride, so it can be read transposed. ``start`` may be ``c`` itself, or
    a bias with a stride of zero.
    """
    rows, depth, width = shape
    j = 0
    while j < width:
        lanes = PANEL if width - j >= PANEL else min(width - j, 2 * LANES)
        result, begun, begun_stride = ahead(c[0], j), ahead(start[0], j), start[1]
        for k in range(0, max(depth, 1), DEPTH):
            left, right, deep = ahead(a[0], k * a[2]), ahead(b[0], k * b[1] + j), depth - k
            part = (result, begun, begun_stride, left, a[1], a[2], right, b[1], c[1], rows)
            if lanes == PANEL:
                full_panel(*part, min(deep, DEPTH))
            elif lanes == LANES:
                single_panel(*part, min(deep, DEPTH))
            else:
                double_panel(*part, min(deep, DEPTH))
            begun, begun_stride = result, c[1]
        j += lanes


@kernel
def transpose(
    target: tuple[Pointer, int], source: tuple[Pointer, int], rows: int, columns: int
) -> None:
    """Transpose ``source``'s ``rows`` and ``columns``, both rounded up to whole vectors."""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            square = ahead(source[0], i * source[1] + j)
            transpose_square(ahead(target[0], j * target[1] + i), target[1], square, source[1])
