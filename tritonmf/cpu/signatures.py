"""Kernels of one signature, for arrays that may be mapped, read-only or the caller's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import types

from tritonmf.cpu.jit import kernel


def read(element: Any, dimensions: int = 1) -> Any:
    """A contiguous array that a kernel only reads."""
    return types.Array(element, dimensions, "C", readonly=True)


TABLE, FLOATS = read(types.float32, 2), read(types.float32)
ITEMS, OFFSETS = read(types.int32), read(types.int64)


def kernel_of(*signature: Any) -> Callable[[Any], Any]:
    """Compile now, and once: Numba would otherwise compile each mix of writable and read-only arrays."""

    def compile_now(function: Any) -> Any:
        compiled = kernel(function)
        compiled.compile(signature)
        compiled.disable_compile()
        return compiled

    return compile_now


def has_feature(context: Any, name: str) -> bool:
    """Whether the processor that an intrinsic is compiled for has an LLVM feature, such as "avx2"."""
    return f"+{name}" in context.codegen().magic_tuple()[2].split(",")
