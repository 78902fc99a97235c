"""Compile the kernels' two entry points once, and keep them in Numba's cache on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from numba import config, from_dtype, njit, types
from numba.core.caching import FunctionCache

from rung.core import progress
from rung.core.cores import usable_cores
from rung.engine.kernels import passes
from rung.engine.kernels.memory import HEAD, LAYER, NET, SPAN

CORES: int = min(usable_cores(), config.NUMBA_NUM_THREADS)
COMPILING = Lock()


@dataclass(frozen=True)
class Kernels:
    """The compiled entry points: training steps, and the forward pass in eval mode."""

    descend: Callable[..., None]
    evaluate: Callable[..., None]


class PackageCache(FunctionCache):
    """A Numba cache that is invalidated by a change to any file of the kernels' package.

    Numba's own watches only a function's own file.
    """

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        sources = sorted(Path(passes.__file__).parent.glob("*.py"))
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
        return (*super()._index_key(signature, codegen), digest)

    def holds(self, signature: Any, codegen: Any) -> bool:
        return self._index_key(signature, codegen) in self._cache_file._load_index()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs only the time to compile again.
            super().save_overload(signature, compiled)


def entry_point(function: Callable[..., Any]) -> Any:
    """Wrap ``function`` as a cached kernel that Python can call.

    Where Numba has no folder to write, each process compiles it.
    """
    dispatcher = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function)
    with suppress(RuntimeError):
        dispatcher._cache = PackageCache(function)
    return dispatcher


@cache
def load_kernels() -> Kernels:
    """Load the kernels from Numba's cache, or compile them."""
    network = (from_dtype(NET), from_dtype(LAYER)[::1], from_dtype(HEAD)[::1])
    descend, evaluate = entry_point(passes.descend), entry_point(passes.evaluate)
    rows = types.int64[::1]
    training = (*network, from_dtype(SPAN)[::1], rows, types.float64[::1], types.int64)
    if not isinstance(descend._cache, PackageCache):
        progress.say("Compiling the engine. To keep it, set NUMBA_CACHE_DIR to a writable folder.")
    elif not descend._cache.holds(training, descend.targetctx.codegen()):
        progress.say("Compiling the engine for this processor. This happens only once.")
    descend.compile(training)
    evaluate.compile((*network, rows, types.float32[:, ::1]))
    descend.disable_compile()
    evaluate.disable_compile()
    return Kernels(descend, evaluate)


def kernels() -> Kernels:
    """The compiled kernels. Threads wait while one of them loads or compiles."""
    with COMPILING:
        return load_kernels()


def warm_up() -> None:
    """Load the kernels, or compile them and say so."""
    kernels()
