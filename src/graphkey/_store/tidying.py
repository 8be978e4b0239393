"""Holds the size limit after a write, without making that start wait for a large store."""

import contextlib
import os
import re

from graphkey._base import processes
from graphkey._base.errors import StoreError
from graphkey._base.locking import try_lock
from graphkey._store.directory import BLOCK_BYTES, CacheDirectory
from graphkey._store.entries import Store
from graphkey._store.housekeeping import (
    HEADROOM,
    note_eviction,
    prune,
    remove_leftovers,
    sweep_mark,
)
from graphkey._store.listing import children, held_as
from graphkey._store.manifest import DIGEST_PATTERN

_DAY = 24 * 3600
_FEW_ENTRIES = 256  # so many are pruned in a moment
_SPARE_EVICTIONS = 32  # beyond those that are needed, so that the next misses need none
_SMALL_BYTES = 1_000_000  # a larger entry goes only when it must
_HINTS_BYTES = 2 * BLOCK_BYTES  # what an eviction leaves
_LOCK = "0" * 64


def tidy(store: Store, max_size: int, keep: str = "") -> None:
    """A running total spares most calls any listing. A failure is passed over."""
    store.hints.written = False
    with contextlib.suppress(OSError, StoreError):
        remove_leftovers(store, dry_run=False)
        usage = store.usage.totals()
        excess = usage.get("bytes", 0) - max_size if max_size else 0
        is_due = not 0 <= store.clock() - usage.get(sweep_mark(store), 0) < _DAY
        # Each eviction leaves hints, which only a prune removes.
        is_due |= usage.get("evicted", 0) > max_size * HEADROOM > 0
        if not (is_due or excess > 0):
            return
        entries = children(store.directory.path("entries"), re.compile(DIGEST_PATTERN))
        if len(entries) <= _FEW_ENTRIES:
            prune(store, max_size or None, keep=keep, headroom=HEADROOM)
        elif processes.can_detach():
            _prune_apart(store, max_size, keep)
        elif is_due:
            prune(store, max_size or None, keep=keep)
        else:
            _evict_oldest(store, entries, excess, keep)


def _evict_oldest(store: Store, entries: list[os.DirEntry[str]], excess: float, keep: str) -> None:
    """It reads only the entries that it removes."""
    times = {}
    for entry in entries:
        with contextlib.suppress(OSError):
            times[entry.name] = entry.stat(follow_symlinks=False).st_mtime
    freed, spare = 0, _SPARE_EVICTIONS
    for digest in sorted(times.keys() - {keep}, key=times.__getitem__):
        if not (held := held_as(store, digest, times[digest])):
            continue
        if freed >= excess and (not spare or held.room > _SMALL_BYTES):
            break
        spare -= freed >= excess
        if store.remove(digest, "evicted"):
            room = held.room - sum(size for _, _, size in held.links)  # others still have those
            freed += room
            excess += _HINTS_BYTES
            note_eviction(store, held.info, room, by=keep)
    store.usage.add({"bytes": -freed, "evicted": freed})


def _prune_apart(store: Store, max_size: int, keep: str) -> None:
    with store.directory.open("locks", _LOCK) as lock:
        if try_lock(lock.fileno()):  # or else one is at work
            processes.detach(__name__, store.directory, max_size, keep, lock=lock.fileno())


def serve(lock: int | None, directory: tuple[str, bool], max_size: int, keep: str) -> None:
    """The process that prunes a large store."""
    prune(Store(CacheDirectory(*directory)), max_size or None, keep=keep, headroom=HEADROOM)
