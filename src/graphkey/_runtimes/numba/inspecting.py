"""Stored code lacks what Numba's inspection shows, so a program that asks gets a real compile."""

from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from graphkey._runtimes.numba import history

METHODS = """inspect_llvm inspect_asm inspect_types inspect_cfg inspect_disasm_cfg get_metadata
    get_annotation_info parallel_diagnostics""".split()


def of_a_dispatcher(plain: Any, dispatcher: Any, /, *arguments: Any, **named: Any) -> Any:
    with global_compiler_lock:
        kept = {
            n: each for n, each in dispatcher.overloads.items() if each.library in history.loaded
        }
        try:
            for types, each in kept.items():
                dispatcher.overloads[types] = dispatcher._compiler.compile(
                    types, each.signature.return_type
                )
            return plain(dispatcher, *arguments, **named)
        finally:
            dispatcher.overloads.update(kept)


def of_a_callback(plain: Any, callback: Any) -> Any:
    if callback._library not in history.loaded:
        return plain(callback)
    with global_compiler_lock:
        return callback._compile_uncached().library.get_llvm_str()
