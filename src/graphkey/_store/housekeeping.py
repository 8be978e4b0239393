"""Checks and trims a store. Only names that graphkey gives are ever deleted."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from graphkey._store import orders, programs, runs, scratch, shared
from graphkey._store.directory import BACKUP_TAG
from graphkey._store.entries import Store
from graphkey._store.hints import EVICTED, Eviction
from graphkey._store.listing import (
    SMALL_FILE_NAME,
    EntryInfo,
    Footprint,
    Held,
    children,
    list_held,
    list_orders,
    small_files,
    tree_size,
)
from graphkey._store.manifest import INDEX

_DAY = 24 * 3600
_HINT_LIFETIME = 30 * _DAY
_IN_USE_SECONDS = 7 * _DAY
# A full cache is listed once for many misses: small things go until this share of it is free.
HEADROOM, _SMALL = 0.1, 0.01


@dataclass(frozen=True, slots=True)
class Removal:
    """The entries that went, and the bytes freed with hints and leftovers counted in.

    `stuck` lists the entries that should have gone, but could not be removed.
    """

    entries: list[EntryInfo]
    freed_bytes: int
    stuck: list[EntryInfo] = field(default_factory=list)


def check_all(store: Store, *, dry_run: bool) -> list[EntryInfo]:
    entries = [held.info for held in list_held(store, checked=True)]
    for info in entries:
        if info.problem and not dry_run:
            store.remove(info.key, "damaged")
    return [info for info in entries if INDEX not in info.components]


def remove(store: Store, keys: set[str], *, dry_run: bool) -> Removal:
    entries = list_held(store)
    footprint, freed = Footprint(entries), 0
    gone: list[EntryInfo] = []
    stuck: list[EntryInfo] = []
    for held in (each for each in entries if each.info.key in keys):
        if dry_run or store.remove(held.info.key, "removed"):
            gone.append(held.info)
            freed += footprint.remove(held)
        else:
            stuck.append(held.info)
    if not dry_run:
        store.usage.add({"bytes": -freed})
    return Removal([info for info in gone if INDEX not in info.components], freed, stuck)


def remove_program(store: Store, name: str, only: set[str] | None, *, dry_run: bool) -> Removal:
    """It no longer counts as using its entries. They go, unless another program has used them."""
    directory = store.directory
    used = programs.used_by(directory, name)
    dropped = set(used) if only is None else only.intersection(used)
    others = (other for other in programs.program_names(directory) if other != name)
    keys = dropped.difference(
        *(programs.ProgramList(directory, other).digests() for other in others)
    )
    removal = remove(store, keys, dry_run=dry_run)
    if not dry_run:
        programs.ProgramList(directory, name).keep([key for key in used if key not in dropped])
    return removal


def prune(
    store: Store,
    max_size: int | None,
    max_age: float | None = None,
    *,
    dry_run: bool = False,
    keep: str = "",
    why: str | None = "evicted",
    headroom: float = 0.0,
) -> Removal:
    """Remove what is too old, then the least recently used until the rest fits."""
    now, entries = store.clock(), list_held(store)
    freed, footprint = remove_leftovers(store, dry_run=dry_run), Footprint(entries)
    items: list[tuple[float, int, Held | Path]] = [
        (held.info.last_used, held.room, held) for held in entries
    ]
    items += (small := [*small_files(store)])
    total = footprint.size + (hint_bytes := sum(size for _, size, _ in small))
    waiting = {path: (when, size, path) for when, size, path in list_orders(store)}
    items += waiting.values()
    total += sum(size for _, size, _ in waiting.values())
    # Hints that take little room go last, as their bytes would not save an entry.
    hints_last = hint_bytes < HEADROOM * (max_size or 0)
    last = {path for _, _, path in small if hints_last}
    items.sort(key=lambda item: (isinstance(item[2], Path) and item[2] in last, item[0]))
    headroom = headroom if max_size and total > max_size else 0
    removed: list[EntryInfo] = []
    stuck: list[EntryInfo] = []
    for last_used, size, item in items:
        unwanted = max_age is not None and now - last_used > max_age
        if max_size is not None:
            limit = max_size * (1 - headroom if size < _SMALL * max_size else 1)
            limit = max_size if hints_last and isinstance(item, Path) else limit
            unwanted |= total > limit or max_size == 0
        if isinstance(item, Path) and item in waiting:
            if not unwanted or not _cancel(store, item, dry_run):
                continue
        elif isinstance(item, Path):
            if not (unwanted or now - last_used > _HINT_LIFETIME) or not _unlink(item, dry_run):
                continue
        elif (info := item.info).key == keep or not (unwanted or info.problem):
            continue
        elif dry_run or store.remove(info.key, "damaged" if info.problem and why else why):
            removed.append(info)
            size = footprint.remove(item)
            note_eviction(store, info, size, by=keep)
        else:
            if os.path.lexists(store.directory.path("entries", info.key)):
                stuck.append(info)
            continue
        total -= size
        freed += size
    if not dry_run and os.path.isdir(store.directory.path()):
        gone = {info.key for info in removed}
        _trim_index(store, [held for held in entries if held.info.key not in gone], now)
        kept = {held.info.key for held in entries} - gone
        for name in programs.program_names(store.directory) if gone else ():
            listed = programs.ProgramList(store.directory, name)
            listed.keep([key for key in listed.digests() if key in kept or store.has(key)])
        store.usage.reset()
        store.usage.add({"bytes": total, sweep_mark(store): now})
    return Removal([info for info in removed if INDEX not in info.components], freed, stuck)


def clear(store: Store) -> Removal:
    removal = prune(store, 0, why=None)
    store.statistics.reset()
    for folder in (orders.FOLDER, programs.FOLDER, runs.FOLDER):
        for child in children(store.directory.path(folder), SMALL_FILE_NAME):
            with contextlib.suppress(OSError):
                scratch.discard(store.directory, child.path)
    return removal


def sweep_mark(store: Store) -> str:
    """Under which the store's usage has the time of its last prune.

    A copy of a cache may have a file for each link, so the total that came with it is void.
    """
    root = os.stat(store.directory.path())
    tag = store.directory.path(BACKUP_TAG)
    return f"swept {root.st_ino} {os.path.exists(tag) and os.stat(tag).st_ctime_ns}"


def remove_leftovers(store: Store, *, dry_run: bool) -> int:
    freed, now = 0, store.clock()
    waiting = (
        Path(store.directory.path(orders.FOLDER, k)) for k in orders.waiting(store.directory)
    )
    forgotten = [path for path in waiting if path.exists() and now - path.stat().st_mtime > _DAY]
    for path in (*scratch.leftovers(store.directory, now), *forgotten):
        with contextlib.suppress(OSError):
            size = tree_size(path)
            if not dry_run:
                scratch.discard(store.directory, path)
            freed += size
    return freed


def note_eviction(store: Store, info: EntryInfo, size: int, by: str) -> None:
    """Of an entry that was in use, and had to make room for another."""
    now = store.clock()
    if by and now - info.last_used < _IN_USE_SECONDS:
        last = store.hints.get(EVICTED, info.key)
        times = last.times if last and now - last.time < _IN_USE_SECONDS else 0
        store.hints.put(EVICTED, info.key, Eviction(times + 1, now, by, size))


def _trim_index(store: Store, entries: list[Held], now: float) -> None:
    digests = set[str]().union(*(held.digests for held in entries))
    for child in children(store.directory.path(shared.FOLDER), SMALL_FILE_NAME):
        with contextlib.suppress(OSError):
            # One that is newer than the listing belongs to an entry that the listing lacks.
            if child.name not in digests and child.stat().st_mtime < now:
                os.unlink(child.path)


def _cancel(store: Store, order: Path, dry_run: bool) -> bool:
    try:
        if not dry_run:
            scratch.discard(store.directory, order)
    except OSError:
        return False
    return True


def _unlink(path: Path, dry_run: bool) -> bool:
    try:
        if not dry_run:
            path.unlink()
    except OSError:
        return False
    return True
