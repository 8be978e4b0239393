"""Small facts that save work. Any of them can be lost or damaged at no cost but time."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from graphkey._base.digest import tagged
from graphkey._base.errors import StoreError
from graphkey._store.checksums import checksummed, read_checksummed
from graphkey._store.counters import Counters
from graphkey._store.directory import CacheDirectory, on_disk
from graphkey._version import __version__

T = TypeVar("T")

# Part of the name of every hint that means the same to each release.
_ANY_RELEASE = "0.2.0"
FOLDERS = "aliases checked evicted gone memos outlines refused related resting verified".split()


class Kind(Generic[T]):
    """A kind of hint: its folder, and how to make its value from JSON.

    What a reader or a compiler concluded holds for one release, so that a corrected one never
    inherits the mistake.
    """

    def __init__(self, folder: str, parse: Callable[[Any], T], *, lasting: bool = False) -> None:
        assert folder in FOLDERS, "it would never be pruned"
        self.folder = folder
        self.parse = parse
        self.release = _ANY_RELEASE if lasting else __version__


class Refusal(NamedTuple):
    """An `Unsupported` failure, when it happened, and how long it holds."""

    label: str
    reason: str
    size: int
    time: float
    seconds: float


class Eviction(NamedTuple):
    """How often an entry that was in use had to make room, and for which key the last time."""

    times: int
    time: float
    by: str
    size: int
    told: bool = False


# By key: the stamp and digest of each file, when all its bytes were last checked.
CHECKED = Kind[list[list[int | str]]]("checked", list)
# By key: the digest of the manifest whose artifact agreed with a fresh compile.
VERIFIED = Kind("verified", str, lasting=True)
# By key and program: why it cannot be stored.
REFUSED = Kind("refused", lambda held: Refusal(*held))
# By key: why its entry was removed, as a label for the next miss.
GONE = Kind("gone", str, lasting=True)
# By key.
EVICTED = Kind("evicted", lambda held: Eviction(*held), lasting=True)
# By a model's architecture, name or digest: the keys of its entries, or of its pieces.
RELATED = Kind[list[str]]("related", list, lasting=True)
# By the paths and stamps of installed files: what their content gave.
WORKED_OUT = Kind[Any]("memos", lambda held: held)
# By remote and activity: when it last failed.
RESTING = Kind("resting", float)


class Hints:
    def __init__(self, directory: CacheDirectory) -> None:
        self.written = False
        self._directories = [directory]
        if not directory.writable():
            # A cache baked into an image has new inodes, so its own memos no longer apply.
            with contextlib.suppress(OSError, StoreError):
                self._directories.insert(0, CacheDirectory.temporary())
        self.directory = self._directories[0]  # where they are written

    def get(self, kind: Kind[T], subject: str) -> T | None:
        name = _name(kind, subject)
        for directory in self._directories:
            path = directory.path(kind.folder, name)
            try:
                with open(path, "rb") as file:
                    about, held = read_checksummed(file.read())
                value = kind.parse(held)
            except (OSError, StoreError, ValueError, TypeError, LookupError):
                continue
            if about == name:
                with contextlib.suppress(OSError):  # a read-only cache needs no marks of use
                    os.utime(path)
                return value
        return None

    def put(self, kind: Kind[T], subject: str, value: T) -> None:
        directory, name = self.directory, _name(kind, subject)
        data, path = checksummed([name, value]), directory.path(kind.folder, name)
        with contextlib.suppress(OSError, StoreError):
            before = os.path.getsize(path) if os.path.exists(path) else 0
            directory.write(kind.folder, name, data)
            Counters(directory, "usage").add({"bytes": on_disk(len(data)) - on_disk(before)})
            self.written = True

    def forget(self, kind: Kind[Any], subject: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.directory.path(kind.folder, _name(kind, subject)))


def _name(kind: Kind[Any], subject: str) -> str:
    about = f"{kind.release} {kind.folder} {subject}".encode(errors="backslashreplace")
    return tagged("note", about=about).hex()
