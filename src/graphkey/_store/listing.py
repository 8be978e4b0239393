"""What a store holds: its entries, and the room that they take together."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from graphkey._base.atomic import PARTIAL_SUFFIX
from graphkey._base.failures import Corrupt
from graphkey._base.resources import collector_paused
from graphkey._store import attempts, hints, orders
from graphkey._store.directory import on_disk
from graphkey._store.entries import Entry, Sound, Store
from graphkey._store.manifest import DIGEST_PATTERN
from graphkey._store.shared import LEAST_BYTES

SMALL_FILE_NAME = re.compile(rf"{DIGEST_PATTERN}|\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)}")
_LOCK_SECONDS = 24 * 3600
Inode = tuple[int, int, int]  # device, number and room


@dataclass(frozen=True, slots=True)
class EntryInfo:
    """One entry. Times are seconds since the epoch; `problem` is set if it is damaged.

    `proof` is "proved" if the artifact ran like the fresh compile, or "unproved: " and the reason.
    It is empty for a backend whose artifacts are not proved. `size` includes the files that
    it shares with other entries. `source` is the model's file name, and `model` is that with its
    folder, or its name on the Hub. `components` are those of the key.
    """

    key: str
    source: str
    backend: str
    size: int
    created: float
    last_used: float
    compile_seconds: float
    problem: str | None = None
    proof: str = ""
    model: str = ""
    components: dict[str, str] = field(default_factory=dict, hash=False, repr=False)


class Held(NamedTuple):
    info: EntryInfo
    room: int  # on the disk
    digests: set[str]  # of its large files
    links: list[Inode]  # of those that are shared


class Footprint:
    """The room that some entries take, in which a shared file counts once."""

    def __init__(self, entries: list[Held]) -> None:
        self._links = Counter(link for held in entries for link in held.links)
        repeated = sum(link[2] * (count - 1) for link, count in self._links.items())
        self.size = sum(held.room for held in entries) - repeated

    def remove(self, held: Held) -> int:
        """Returns the bytes that this frees."""
        freed = held.room
        for link in held.links:
            self._links[link] -= 1
            freed -= link[2] if self._links[link] else 0
        self.size -= freed
        return freed


@collector_paused()
def list_held(store: Store, *, checked: bool = False) -> list[Held]:
    """Most recently used first."""
    listed = []
    sound: Sound | None = set() if checked else None
    for child in children(store.directory.path("entries"), re.compile(DIGEST_PATTERN)):
        with contextlib.suppress(OSError):
            if held := held_as(
                store, child.name, child.stat(follow_symlinks=False).st_mtime, sound
            ):
                listed.append(held)
    return sorted(listed, key=lambda held: -held.info.last_used)


def held_as(store: Store, digest: str, last_used: float, sound: Sound | None = None) -> Held | None:
    entry, problem = None, None
    try:
        entry = store.read(digest)
        if entry is None or (sound is not None and store.find(digest, sound=sound) is None):
            return None
    except Corrupt as error:
        problem = str(error)
    if entry is None:
        size = tree_size(Path(store.directory.path("entries", digest)))
        info = EntryInfo(digest, "", "", size, last_used, last_used, 0.0, problem)
        return Held(info, size, set(), [])
    large = {n: f["digest"] for n, f in entry.manifest.files.items() if f["size"] >= LEAST_BYTES}
    links = []
    for name in large:
        with contextlib.suppress(OSError):
            if (status := os.stat(entry.file(name))).st_nlink > 1:
                links.append((status.st_dev, status.st_ino, on_disk(status.st_size)))
    return Held(_info(entry, last_used, problem), entry.room, set(large.values()), links)


def _info(entry: Entry, last_used: float, problem: str | None) -> EntryInfo:
    manifest = entry.manifest
    return EntryInfo(
        key=entry.digest,
        source=manifest.source.get("name", ""),
        backend=manifest.key.get("backend", ""),
        size=manifest.size + entry.stamp.size,
        created=manifest.created,
        last_used=last_used,
        compile_seconds=manifest.compile_seconds,
        problem=problem,
        proof=manifest.proof,
        model=manifest.source.get("place") or manifest.source.get("name", ""),
        components=manifest.key,
    )


def list_orders(store: Store) -> list[tuple[float, int, Path]]:
    """The time, size and folder of each build that waits. It may hold a model's weights."""
    listed = []
    for child in children(store.directory.path(orders.FOLDER), re.compile(DIGEST_PATTERN)):
        with contextlib.suppress(OSError):
            listed.append((child.stat().st_mtime, tree_size(Path(child.path)), Path(child.path)))
    return listed


def small_files(store: Store) -> Iterator[tuple[float, int, Path]]:
    """The time, room and path of each hint, counter and lock."""
    now = store.clock()
    for kind in (*hints.FOLDERS, attempts.FOLDER, "unsent", orders.FAILED, "locks", "ledgers"):
        for child in children(store.directory.path(kind), SMALL_FILE_NAME):
            with contextlib.suppress(OSError):
                status = child.stat(follow_symlinks=False)
                # Deleting a lock in use would only let a second process compile, but why let it.
                if kind != "locks" or now - status.st_mtime > _LOCK_SECONDS:
                    yield status.st_mtime, on_disk(status.st_size), Path(child.path)


def children(folder: str, pattern: re.Pattern[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            return [child for child in children if pattern.fullmatch(child.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def tree_size(folder: Path) -> int:
    if folder.is_symlink():
        return 0
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())
