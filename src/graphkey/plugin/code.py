"""Digests of Python code, of a package and of a compiler, for a key."""

from graphkey._core.code import code_digest
from graphkey._core.installed import package_digest
from graphkey._core.key import NO_TOOLCHAIN
from graphkey._core.reach import Reach
from graphkey._core.toolchain import toolchain

__all__ = ["NO_TOOLCHAIN", "Reach", "code_digest", "package_digest", "toolchain"]
