"""Digests of Python code and of a compiler, for a runtime whose output depends on them."""

from graphkey._core.code import (
    cell_values,
    code_digest,
    is_pythons_file,
    is_pythons_module,
    uses_in,
    with_inner,
)
from graphkey._core.differences import OTHER_COMPILER
from graphkey._core.key import NO_TOOLCHAIN
from graphkey._core.reach import HEAP_TYPE, LITERALS, Opened, Reach, native_base
from graphkey._core.toolchain import toolchain

__all__ = [
    "HEAP_TYPE",
    "LITERALS",
    "NO_TOOLCHAIN",
    "OTHER_COMPILER",
    "Opened",
    "Reach",
    "cell_values",
    "code_digest",
    "is_pythons_file",
    "is_pythons_module",
    "native_base",
    "toolchain",
    "uses_in",
    "with_inner",
]
