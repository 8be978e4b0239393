"""What a finished build depended on, and whether this machine has the same."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Collection, Iterator

from blake3 import blake3

from graphkey._runtimes.extension.plan import Command, Places
from graphkey._runtimes.extension.reading import Text, default_folders
from graphkey._support import GraphkeyError, hex_digest, spare
from graphkey._support.code import OTHER_COMPILER
from graphkey.plugin import Conditions, Reason, file_digest

_LIBRARY = re.compile(r"\.(a|so[.\d]*)$")
Digest = Callable[[str], str | None]


def digest_of(path: str) -> str | None:
    """None if there is no such file."""
    try:
        if _LIBRARY.search(path):
            return file_digest(path)[:32]
        with open(path, "rb", buffering=0) as file:
            return blake3(file.read()).hexdigest(16)
    except (OSError, GraphkeyError):
        return None


def conditions_of(
    commands: list[Command], places: Places, read: Collection[str], text: Text, digest: Digest
) -> Conditions:
    def searched(*, compiles: bool) -> list[str]:
        alike = [each for each in commands if each.is_a_compile == compiles]
        programs = {(each.program, each.inputs[0][-2:]): each for each in alike}.values()
        folders = [f for each in alike for f in each.search]
        folders += [f for each in programs for f in default_folders(each)]
        return [places.written(folder + os.sep) for folder in dict.fromkeys(folders)]

    named = [name for each in commands for name in each.libraries]
    conditions: Conditions = {
        "toolchains": [each.toolchain() for each in commands],
        "folders": _folders_digest(places)
        if text.names_folders or any(each.names_folders for each in commands)
        else None,
        "count of folders": len(places.folders),
        "files": {places.written(path): digest(path) for path in sorted(read)},
        "include path": searched(compiles=True),
        "probed": text.probed,
        "beside": [places.written(path) for path in text.beside if path not in read],
        "library path": searched(compiles=False),
        "libraries": sorted({file for name in named for file in _files_of_library(name)}),
    }
    # One that is there and was not read counts too, so that any other is new.
    found = sorted(set(_rivals(conditions, places)) - set(read))
    conditions["unread"] = [places.written(path) for path in found]
    return conditions


def why_not(
    old: Conditions, commands: list[Command], places: Places, digest: Digest
) -> Reason | None:
    compilers = [each.toolchain() for each in commands]
    if any(now not in (None, then) for now, then in zip(compilers, old["toolchains"], strict=True)):
        return OTHER_COMPILER
    if old["count of folders"] != len(places.folders):
        return Reason("headers", "a variable adds other folders to the search for its headers")
    if old["folders"] not in (None, _folders_digest(places)):
        return Reason("options", "its code has the name of a folder, which is another here")
    # A machine with no compiler need not have the headers. It could build nothing else.
    can_build = all(compilers)
    paths = [*map(places.here, old["files"])]
    with _hashed_meanwhile([path for path in paths if path and _LIBRARY.search(path)], digest):
        headers = {path: digest(path) for path in paths if path and not _LIBRARY.search(path)}
        rivals = set(_rivals(old, places)) - set(paths)
    for path, (written, expected) in zip(paths, old["files"].items(), strict=True):
        found = path and (headers.get(path) or digest(path))
        if found != expected and (found or can_build):
            return Reason(
                "headers", f"{_name(path or written)} {'changed' if found else 'is gone'}"
            )
    unread = set(map(places.here, old["unread"]))
    if new := rivals - unread:
        return Reason("headers", f"{_name(min(new))} is new, and may be found in place of another")
    if can_build and (gone := unread - rivals):
        return Reason("headers", f"{_name(min(map(str, gone)))} is gone")
    return None


@contextlib.contextmanager
def _hashed_meanwhile(paths: list[str], digest: Digest) -> Iterator[None]:
    """Libraries are large, and hashing them does not hold the GIL. `digest` remembers."""
    thread = spare(lambda: [*map(digest, paths)], "graphkey-hash")
    try:
        yield
    finally:
        if thread:
            thread.join()


def _rivals(conditions: Conditions, places: Places) -> Iterator[str]:
    """The files that a search by the name of any file that was read, or asked about, could find."""
    includes, libraries, files, beside = (
        list(filter(None, map(places.here, conditions[name])))
        for name in ("include path", "library path", "files", "beside")
    )
    names = {path[len(f) :] for f in includes for path in files if path.startswith(f)}
    listed, known = functools.cache(_listed), set(files)
    for folders, wanted in (
        (includes, {*names, *conditions["probed"]}),
        (libraries, conditions["libraries"]),
    ):
        by_start: dict[str, list[str]] = {}
        for name in wanted:
            by_start.setdefault(name.partition(os.sep)[0], []).append(name)
        for folder in folders:
            paths = (
                folder + n for start in by_start.keys() & listed(folder) for n in by_start[start]
            )
            yield from (path for path in paths if path in known or os.path.isfile(path))
    yield from filter(os.path.isfile, beside)


def _listed(folder: str) -> set[str]:
    with contextlib.suppress(OSError):
        return {os.pardir, os.curdir, *os.listdir(folder)}
    return set()


def _files_of_library(name: str) -> list[str]:
    return [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]


def _folders_digest(places: Places) -> str:
    return hex_digest(ascii(places.folders[: places.named]).encode())


def _name(path: str) -> str:
    return os.sep.join(path.split(os.sep)[-2:])
