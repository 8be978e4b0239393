"""Lists, checks and trims a store. Only names that graphkey gives are ever deleted."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphkey._base.atomic import PARTIAL_SUFFIX
from graphkey._base.errors import StoreError
from graphkey._store import hints, scratch
from graphkey._store.entries import Store
from graphkey._store.manifest import DIGEST_PATTERN

_DAY = 24 * 3600
_HINT_LIFETIME = 30 * _DAY
_HINT_NAME = re.compile(rf"{DIGEST_PATTERN}|\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)}")


@dataclass(frozen=True, slots=True)
class EntryInfo:
    """One entry. Times are seconds since the epoch; `problem` is set if it is damaged.

    `proof` is "proved" if the artifact ran like the fresh compile, or "unproved: " and the reason.
    It is empty for a backend whose artifacts are not proved.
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


@dataclass(frozen=True, slots=True)
class Stats:
    directory: str
    entries: int
    size: int
    max_size: int
    hits: int
    misses: int
    bypasses: int
    miss_reasons: dict[str, int]
    bypass_reasons: dict[str, int]
    seconds_saved: float


@dataclass(frozen=True, slots=True)
class Removal:
    """The entries that went, and the bytes freed with hints and leftovers counted in."""

    entries: list[EntryInfo]
    freed_bytes: int


def list_entries(store: Store, *, verify: bool = False) -> list[EntryInfo]:
    """Most recently used first."""
    listed = []
    for child in _children(store.directory.path("entries"), re.compile(DIGEST_PATTERN)):
        with contextlib.suppress(OSError):
            if info := _describe(store, child.name, child.stat(follow_symlinks=False), verify):
                listed.append(info)
    return sorted(listed, key=lambda info: -info.last_used)


def _describe(store: Store, digest: str, status: os.stat_result, verify: bool) -> EntryInfo | None:
    entry, problem = None, None
    try:
        entry = store.read(digest)
        if entry is None or (verify and store.find(digest, trust_stamps=False) is None):
            return None
    except StoreError as error:
        problem = str(error)
    if entry is None:
        size = _tree_size(Path(store.directory.path("entries", digest)))
        return EntryInfo(digest, "", "", size, status.st_mtime, status.st_mtime, 0.0, problem)
    manifest = entry.manifest
    return EntryInfo(
        key=digest,
        source=manifest.source.get("name", ""),
        backend=manifest.key.get("backend", ""),
        size=manifest.size + entry.stamp.size,
        created=manifest.created,
        last_used=status.st_mtime,
        compile_seconds=manifest.compile_seconds,
        problem=problem,
        proof=manifest.proof,
    )


def stats(store: Store, max_size: int) -> Stats:
    totals = store.statistics.totals()
    entries = list_entries(store)

    def reasons(outcome: str) -> dict[str, int]:
        named = (name.partition(" ") for name in sorted(totals))
        return {
            why: int(totals[f"{kind} {why}"]) for kind, _, why in named if kind == outcome and why
        }

    return Stats(
        directory=store.directory.named,
        entries=len(entries),
        size=sum(info.size for info in entries),
        max_size=max_size,
        hits=sum(reasons("hit").values()),
        misses=sum(reasons("miss").values()),
        bypasses=sum(reasons("bypass").values()),
        miss_reasons=reasons("miss"),
        bypass_reasons=reasons("bypass"),
        seconds_saved=round(totals.get("seconds_saved", 0.0), 3),
    )


def verify(store: Store, *, dry_run: bool) -> list[EntryInfo]:
    entries = list_entries(store, verify=True)
    for info in entries:
        if info.problem and not dry_run:
            store.remove(info.key, "damaged")
    return entries


def prune(
    store: Store,
    max_size: int | None,
    max_age: float | None = None,
    *,
    dry_run: bool = False,
    keep: str = "",
    why: str | None = "evicted",
) -> Removal:
    """Remove what is too old, then the least recently used until the rest fits."""
    now = store.clock()
    freed = _remove_leftovers(store, dry_run=dry_run)
    items: list[tuple[float, int, EntryInfo | Path]] = [
        (info.last_used, info.size, info) for info in list_entries(store)
    ]
    items += _small_files(store, now)
    total = sum(size for _, size, _ in items)
    removed = []
    for last_used, size, item in sorted(items, key=lambda item: item[0]):
        unwanted = max_size is not None and (total > max_size or max_size == 0)
        unwanted |= max_age is not None and now - last_used > max_age
        if isinstance(item, Path):
            if not (unwanted or now - last_used > _HINT_LIFETIME) or not _unlink(item, dry_run):
                continue
        elif item.key != keep and (unwanted or item.problem):
            if not (dry_run or store.remove(item.key, "damaged" if item.problem and why else why)):
                continue
            removed.append(item)
        else:
            continue
        total -= size
        freed += size
    if not dry_run and os.path.isdir(store.directory.path()):
        store.usage.reset()
        store.usage.add({"bytes": total, "swept": now})
    return Removal(removed, freed)


def clear(store: Store) -> Removal:
    removal = prune(store, 0, why=None)
    store.statistics.reset()
    return removal


def tidy(store: Store, max_size: int, keep: str = "") -> None:
    """Hold the size limit after a write, if that can be done.

    A running total spares most calls the full listing.
    """
    with contextlib.suppress(OSError, StoreError):
        _remove_leftovers(store, dry_run=False)
        usage = store.usage.totals()
        over = max_size and usage.get("bytes", 0) > max_size
        if over or not 0 <= store.clock() - usage.get("swept", 0) < _DAY:
            prune(store, max_size or None, keep=keep)


def _remove_leftovers(store: Store, *, dry_run: bool) -> int:
    freed = 0
    for path in scratch.leftovers(store.directory, store.clock()):
        with contextlib.suppress(OSError):
            size = _tree_size(path)
            if not dry_run:
                scratch.discard(store.directory, path)
            freed += size
    return freed


def _small_files(store: Store, now: float) -> Iterator[tuple[float, int, Path]]:
    for kind in (*(kind.folder for kind in hints.KINDS), "unsent", "locks", "ledgers"):
        for child in _children(store.directory.path(kind), _HINT_NAME):
            with contextlib.suppress(OSError):
                status = child.stat(follow_symlinks=False)
                # Deleting a lock in use would only let a second process compile, but why let it.
                if kind != "locks" or now - status.st_mtime > _DAY:
                    yield status.st_mtime, status.st_size, Path(child.path)


def _children(folder: str, pattern: re.Pattern[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            return [child for child in children if pattern.fullmatch(child.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _unlink(path: Path, dry_run: bool) -> bool:
    try:
        if not dry_run:
            path.unlink()
    except OSError:
        return False
    return True


def _tree_size(folder: Path) -> int:
    if folder.is_symlink():
        return 0
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())
