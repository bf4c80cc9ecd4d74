"""Triton's interpreter as a device."""

from __future__ import annotations

from functools import cache
from typing import Any

from tritonmf.configs.case import Hardware

# An H100's memories, so that the interpreter takes the configurations that one would.
INTERPRETER = Hardware("triton", "interpreter", 4, "interpreter", 50 << 20, 227 << 10)


@cache
def repair_interpreter() -> None:
    """Mend two faults of the interpreter, once in a process."""
    from triton.runtime import interpreter

    patch_tensor, patch_language = interpreter._patch_lang_tensor, interpreter._patch_lang
    tl = interpreter.tl

    def with_index(tensor: Any, scope: Any) -> None:
        # Triton 3.6 calls int() on a 1-D array, which NumPy 2.4 refuses: no `range` takes a run-time bound.
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def unless_patched(function: Any) -> Any:
        # Each call of a jitted helper patches the whole language again, which takes most of a kernel's time.
        languages = [value for value in function.__globals__.values() if value is tl or value is tl.core]
        if languages and not any(tl.core.is_builtin(language.load) for language in languages):
            return interpreter._LangPatchScope()
        return patch_language(function)

    interpreter._patch_lang_tensor, interpreter._patch_lang = with_index, unless_patched
