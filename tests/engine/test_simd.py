"""Compilers change, and a kernel that falls back to scalars is right but ten times as slow."""

import re

import pytest
from numba import types

from rung.engine.kernels import matrices, simd


@pytest.mark.skipif(not simd.X86, reason="reads x86 assembly")
def test_the_matrix_product_compiles_to_vector_arithmetic():
    product, pointer, whole = (
        matrices.panel_product(matrices.PANEL),
        types.CPointer(types.float32),
        types.int64,
    )
    product.compile((pointer, pointer, whole, pointer, whole, whole, pointer, *[whole] * 4))
    (assembly,) = product.inspect_asm().values()
    kinds = re.findall(r"^\s*v?(?:fmadd\d+|mul)([ps])s\s", assembly, re.MULTILINE)
    assert set(kinds) == {"p"}
