"""The files that a search could find: each name that was asked for, in each folder searched."""

import contextlib
import os
from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple

from graphkey._runtimes.extension.places import Places
from graphkey.plugin import hex_digest

_MOST_LISTED = 200_000
_NEVER_INCLUDED = ("__pycache__", "lock")


class Lookups(NamedTuple):
    folders: list[str]  # each ends with a separator
    names: set[str]
    paths: set[str]  # tried as they are

    def found(self, known: Container[str] = ()) -> set[str]:
        """Those that are there, as the `known` ones are taken to be."""
        by_first_part: dict[str, list[str]] = {}
        for name in self.names:
            by_first_part.setdefault(name.partition(os.sep)[0], []).append(name)
        tried = set(self.paths)
        for folder in self.folders:
            for part in by_first_part.keys() & _children(folder):
                tried.update(folder + name for name in by_first_part[part])
        return {path for path in tried if path in known or os.path.isfile(path)}

    def written(self, places: Places, read: Collection[str]) -> list[list[str]]:
        """Without what follows from the files that were `read`."""
        return [
            [places.written(folder) for folder in self.folders],
            sorted(self.names - names_of(read, self.folders)),
            sorted(places.written(path) for path in self.paths if path not in read),
        ]

    @classmethod
    def here(cls, written: list[list[str]], places: Places, read: Collection[str]) -> "Lookups":
        folders, names, paths = written
        here = list(filter(None, map(places.here, folders)))
        return cls(
            here, {*names, *names_of(read, here)}, set(filter(None, map(places.here, paths)))
        )


def listing_digest(folder: str, outputs: Container[str]) -> str | None:
    """Of the name of every file below it. None if there are too many."""
    names = []
    for path in _files_below(folder, seen=set()):
        if path not in outputs:
            names.append(path.removeprefix(folder))
        if len(names) > _MOST_LISTED:
            return None
    return hex_digest(ascii(sorted(names)).encode())[:32]


def _files_below(folder: str, seen: set[str]) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for child in list(os.scandir(folder)):
            if child.name.startswith(".") or child.name in _NEVER_INCLUDED:
                continue
            if child.is_file():
                yield child.path
            elif not child.is_symlink():
                yield from _files_below(child.path, seen)
            elif (target := os.path.realpath(child.path)) not in seen:
                yield from _files_below(child.path, seen | {target})


def names_of(read: Collection[str], folders: Iterable[str]) -> set[str]:
    """By which a search of these folders finds the files."""
    return {path[len(f) :] for f in folders for path in read if path.startswith(f)}


def _children(folder: str) -> set[str]:
    with contextlib.suppress(OSError):
        return {os.pardir, os.curdir, *os.listdir(folder)}
    return set()
