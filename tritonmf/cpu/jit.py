"""Compiling the CPU kernels, with a disk cache that notices edits to the helpers they inline."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


@cache
def _shared_source() -> str:
    folder = Path(__file__).parent
    return hashlib.sha256(
        b"".join(
            (folder / name).read_bytes()
            for name in ("simd.py", "jit.py", "signatures.py", "scoring_intrinsics.py")
        )
    ).hexdigest()


class _SourceKeyedCache(FunctionCache):
    """Numba watches only a kernel's own file, and would run stale code after an edit to an intrinsic."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _shared_source()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, in 0.3 s. Machine code needs only the runtime.

        The compiler does its own imports if the kernel is not in the cache.
        """
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: it releases the GIL and is cached on disk.

    It may call the intrinsics of `simd.py` and helpers in its own file, and capture ints and bools only.
    """
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        dispatcher._cache = _SourceKeyedCache(function)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """A function that kernels call, inlined by LLVM."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def uncounted_helper(function: Callable[..., Any]) -> Any:
    """A helper that neither makes nor returns an array, and so need not count references to any.

    Numba cannot drop those atomic counts from a function with several exits, and they take 5 ns a call.
    """
    options: dict[str, Any] = _HELPER_OPTIONS | {"_nrt": False}
    return numba.njit(**options)(function)
