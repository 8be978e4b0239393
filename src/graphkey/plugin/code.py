"""Digests of Python code, of a package and of a compiler, for a key."""

from graphkey._core.key import NO_TOOLCHAIN
from graphkey._identity.code import code_digest
from graphkey._identity.installed import package_digest
from graphkey._identity.reach import Reach
from graphkey._identity.toolchain import toolchain

__all__ = ["NO_TOOLCHAIN", "Reach", "code_digest", "package_digest", "toolchain"]
