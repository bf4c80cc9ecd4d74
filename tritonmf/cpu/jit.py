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

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}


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
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)
