"""What Python code, a library or a compiler is, for a key. See docs/writing-a-runtime.md."""

from graphkey._base.resources import collector_paused
from graphkey._base.warned import Warned, noted_warnings
from graphkey._core.differences import OTHER_COMPILER
from graphkey._core.folders import with_folders, without_folders
from graphkey._core.key import NO_TOOLCHAIN
from graphkey._core.notes import Notes
from graphkey._identity import looking
from graphkey._identity.code import Use, cell_values, code_digest, is_pythons_file, with_inner
from graphkey._identity.holders import Change
from graphkey._identity.installed import (
    c_library,
    is_installed,
    package_digest,
    program_file_digest,
    python_abi,
)
from graphkey._identity.library import Library
from graphkey._identity.packaged import is_packaged
from graphkey._identity.reach import NATIVE_FUNCTIONS, Opened, Reach
from graphkey._identity.remembering import of_files, of_steady_files
from graphkey._identity.runtime import Runtime
from graphkey._identity.sources import loaded_source
from graphkey._identity.toolchain import commands_in, program_digest, said, toolchain

__all__ = [
    "NATIVE_FUNCTIONS",
    "NO_TOOLCHAIN",
    "OTHER_COMPILER",
    "Change",
    "Library",
    "Notes",
    "Opened",
    "Reach",
    "Runtime",
    "Use",
    "Warned",
    "c_library",
    "cell_values",
    "code_digest",
    "collector_paused",
    "commands_in",
    "is_installed",
    "is_packaged",
    "is_pythons_file",
    "loaded_source",
    "looking",
    "noted_warnings",
    "of_files",
    "of_steady_files",
    "package_digest",
    "program_digest",
    "program_file_digest",
    "python_abi",
    "said",
    "toolchain",
    "with_folders",
    "with_inner",
    "without_folders",
]
