"""More of what a runtime needs to read code, and to move it to another machine."""

from graphkey._core.differences import OTHER_COMPILER
from graphkey._core.folders import with_folders, without_folders
from graphkey._identity.code import (
    Use,
    cell_values,
    is_pythons_file,
    is_pythons_module,
    uses_in,
    with_inner,
)
from graphkey._identity.installed import c_library, cxx_library, is_installed, python_abi
from graphkey._identity.library import Library
from graphkey._identity.packaged import Packaged, is_packaged
from graphkey._identity.reach import (
    HEAP_TYPE,
    HOLDERS,
    LITERALS,
    NATIVE_FUNCTIONS,
    Opened,
    native_base,
)
from graphkey._identity.replaced import Replaced
from graphkey._identity.sources import loaded_source
from graphkey._identity.toolchain import commands_in, program_digest, said

__all__ = [
    "HEAP_TYPE",
    "HOLDERS",
    "LITERALS",
    "NATIVE_FUNCTIONS",
    "OTHER_COMPILER",
    "Library",
    "Opened",
    "Packaged",
    "Replaced",
    "Use",
    "c_library",
    "cell_values",
    "commands_in",
    "cxx_library",
    "is_installed",
    "is_packaged",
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
