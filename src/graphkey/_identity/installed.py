"""The identity of what is installed: a package's files, and the system's C and C++ libraries."""

import functools
import os
import platform
import re
import site
import sys

from blake3 import blake3

from graphkey._base.digest import file_digest
from graphkey._identity import remembering

_LARGE_SUFFIXES = (".so", ".bc", ".pyd", ".dylib")
_IN_AN_ENVIRONMENT = r"/lib(64)?/python3[.\dt]*/(site|dist)-packages$"


@functools.cache
def package_digest(root: str, suffixes: tuple[str, ...], skipped: tuple[str, ...] = ()) -> str:
    """By content, as somebody may have edited a file where it is installed.

    It covers the files with these endings, outside the folders whose names are `skipped`.
    """
    paths = []
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(set(inner) - {"__pycache__", *skipped})
        paths += [folder + os.sep + name for name in sorted(names) if name.endswith(suffixes)]
    return str(remembering.of_files(f"package {root}", paths, lambda: _digest_of(root, paths)))


def _digest_of(root: str, paths: list[str]) -> str:
    hasher = blake3()
    for path in paths:
        hasher.update(os.fsencode(os.path.normpath(path)[len(os.path.normpath(root)) :]))
        if path.endswith(_LARGE_SUFFIXES):
            hasher.update(file_digest(path).encode())
            continue
        with open(path, "rb", buffering=0) as file:
            hasher.update(file.read())
    return hasher.hexdigest()


def program_file_digest(path: str) -> str:
    """Of a large file that seldom changes, such as a compiler."""
    return str(remembering.of_files("file", [path], lambda: file_digest(path)))


def is_installed(path: str) -> bool:
    """Whether it lies where this Python's packages are installed."""
    return path.startswith(_package_folders(tuple(sys.path)))


def installed_module(path: str) -> str | None:
    """The name that leads to an installed source file, under whichever name it was imported."""
    folders = [each for each in _package_folders(tuple(sys.path)) if path.startswith(each)]
    if not (folders and path.endswith(".py")):
        return None
    inside = path.removeprefix(max(folders, key=len)).removesuffix(".py")
    return inside.replace(os.sep, ".").removesuffix(".__init__")


@functools.lru_cache(maxsize=1)
def _package_folders(searched: tuple[str, ...]) -> tuple[str, ...]:
    """Those of another environment are on the search path too, if this one builds on it."""
    own = [*site.getsitepackages(), site.getusersitepackages()]
    others = [each for each in searched if re.search(_IN_AN_ENVIRONMENT, str(each))]
    spellings = {spell(each) for each in own + others for spell in (str, os.path.realpath)}
    return tuple(each + os.sep for each in spellings)


def python_abi() -> dict[str, str]:
    return {"python": f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"}


def c_library() -> dict[str, str]:
    if sys.platform != "linux":
        return {"c libraries": platform.platform()}
    glibc = "CS_GNU_LIBC_VERSION" in os.confstr_names and os.confstr("CS_GNU_LIBC_VERSION")
    return {"c library": glibc or " ".join(platform.libc_ver())}


@functools.cache
def cxx_library() -> dict[str, str]:
    """The one that this process has loaded."""
    if sys.platform != "linux":
        return {}
    with open("/proc/self/maps", "rb") as file:
        paths = {
            os.fsdecode(line.split(maxsplit=5)[-1].strip()) for line in file if b"libstdc++" in line
        }
    # Distributions name it by its version. A copy under another name counts by its content.
    names = sorted(
        name
        if (name := os.path.basename(path)).startswith("libstdc++.so.6.")
        else file_digest(path)
        for path in paths
        if os.path.basename(path).startswith("libstdc++.so") and os.path.isfile(path)
    )
    return {"c++ library": " ".join(names)}
