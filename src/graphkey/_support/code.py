"""More of what a runtime needs to read code, and to move it to another machine."""

from graphkey._core.code import cell_values, is_pythons_file, is_pythons_module, uses_in, with_inner
from graphkey._core.differences import OTHER_COMPILER
from graphkey._core.folders import with_folders, without_folders
from graphkey._core.installed import c_library, cxx_library, python_abi
from graphkey._core.reach import LITERALS, Opened, native_base
from graphkey._core.replaced import Replaced

__all__ = [
    "LITERALS",
    "OTHER_COMPILER",
    "Opened",
    "Replaced",
    "c_library",
    "cell_values",
    "cxx_library",
    "is_pythons_file",
    "is_pythons_module",
    "native_base",
    "python_abi",
    "uses_in",
    "with_folders",
    "with_inner",
    "without_folders",
]
