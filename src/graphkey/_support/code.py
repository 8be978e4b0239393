"""More of what a runtime needs to read code, and to move it to another machine."""

from graphkey._core.code import cell_values, is_pythons_file, is_pythons_module, uses_in, with_inner
from graphkey._core.differences import OTHER_COMPILER
from graphkey._core.folders import with_folders, without_folders
from graphkey._core.installed import c_library, cxx_library, is_installed, python_abi
from graphkey._core.reach import LITERALS, NATIVE_FUNCTIONS, Opened, native_base
from graphkey._core.replaced import Replaced
from graphkey._core.sources import loaded_source
from graphkey._core.toolchain import commands_in, program_digest, said

__all__ = [
    "LITERALS",
    "NATIVE_FUNCTIONS",
    "OTHER_COMPILER",
    "Opened",
    "Replaced",
    "c_library",
    "cell_values",
    "commands_in",
    "cxx_library",
    "is_installed",
    "is_pythons_file",
    "is_pythons_module",
    "loaded_source",
    "native_base",
    "program_digest",
    "python_abi",
    "said",
    "uses_in",
    "with_folders",
    "with_inner",
    "without_folders",
]
