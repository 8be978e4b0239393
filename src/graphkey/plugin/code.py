"""Digests of Python code and of a compiler, for a runtime whose output depends on them."""

from graphkey._core.code import (
    Use,
    cell_values,
    code_digest,
    is_pythons_file,
    is_pythons_module,
    uses_in,
    with_inner,
)
from graphkey._core.differences import OTHER_COMPILER
from graphkey._core.folders import with_folders, without_folders
from graphkey._core.installed import c_library, cxx_library, package_digest, python_abi
from graphkey._core.key import NO_TOOLCHAIN
from graphkey._core.reach import HEAP_TYPE, LITERALS, Opened, Reach, native_base
from graphkey._core.replaced import Replaced
from graphkey._core.toolchain import toolchain

__all__ = [
    "HEAP_TYPE",
    "LITERALS",
    "NO_TOOLCHAIN",
    "OTHER_COMPILER",
    "Opened",
    "Reach",
    "Replaced",
    "Use",
    "c_library",
    "cell_values",
    "code_digest",
    "cxx_library",
    "is_pythons_file",
    "is_pythons_module",
    "native_base",
    "package_digest",
    "python_abi",
    "toolchain",
    "uses_in",
    "with_folders",
    "with_inner",
    "without_folders",
]
