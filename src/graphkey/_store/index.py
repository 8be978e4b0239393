"""An index: from a cheap key to a short list of candidates, which are the keys of other entries.

It is stored, signed and sent as an entry with no files. A candidate's conditions are in its own
entry, and are checked at each use, so a lost or stale index costs time and nothing else.
"""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from graphkey._base.atomic import whole_file
from graphkey._base.errors import StoreError
from graphkey._base.locking import try_lock
from graphkey._base.paths import as_path
from graphkey._store.directory import on_disk, set_mode
from graphkey._store.entries import MANIFEST, SIGNATURE, Store
from graphkey._store.listing import list_held
from graphkey._store.manifest import DIGEST_PATTERN, INDEX, Manifest
from graphkey._store.staging import Staging

MOST_CANDIDATES = 4096
_MOST_WAITS, _WAIT_SECONDS = 100, 0.01


class Candidate(NamedTuple):
    key: str
    note: Any = None  # what JSON can hold
    hit: float = 0.0  # when it last was one, to within a day


def candidates_in(manifest: Manifest) -> list[Candidate]:
    """The newest first."""
    with contextlib.suppress(TypeError, KeyError, ValueError, AttributeError):
        hits = manifest.details.get("hits", {})
        pairs = manifest.details["candidates"]
        listed = [Candidate(key, note, float(hits.get(key, 0))) for key, note in pairs]
        return [each for each in listed if re.fullmatch(DIGEST_PATTERN, each.key)]
    return []


def read_index(store: Store, digest: str) -> list[Candidate]:
    with contextlib.suppress(StoreError):
        if (entry := store.read(digest)) and INDEX in entry.manifest.key:
            store.mark_used(entry)
            return candidates_in(entry.manifest)
    return []


def empty_index(components: Mapping[str, str]) -> Manifest:
    return Manifest(dict(components), {}, {}, {}, 0.0, 0.0)


def listing(
    index: Manifest, *lists: Iterable[Candidate], first: Iterable[Candidate] = ()
) -> Manifest:
    """The index with these in it, each once. The `lists` take turns, so each keeps its newest.

    If they are too many, half of its places go to those that were hit last.
    """
    in_turn = (each for row in itertools.zip_longest(*lists) for each in row if each)
    merged = dict[str, Candidate]()
    for each in (*first, *in_turn):
        known = merged.setdefault(each.key, each)
        merged[each.key] = known._replace(hit=max(known.hit, each.hit))

    most = min(MOST_CANDIDATES, int(index.key[INDEX].split()[-1]))
    in_use = [each.key for each in last_hit(merged.values())[: most // 2]]
    staying = set(list(dict.fromkeys([*in_use, *merged]))[:most])
    kept = [each for each in merged.values() if each.key in staying]
    pairs = [[each.key, each.note] for each in kept]
    hits = {each.key: each.hit for each in kept if each.hit}
    return index._replace(details={"candidates": pairs} | ({"hits": hits} if hits else {}))


def last_hit(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Those that have been hit, the latest first."""
    return sorted((each for each in candidates if each.hit), key=lambda each: -each.hit)


def merge_index(store: Store, index: Manifest, newer: Iterable[Candidate] = ()) -> bool:
    """Adds `newer` and the index's own to what this machine lists. Returns whether that is news."""
    digest = index.key_digest
    with store.directory.open("locks", digest) as lock:
        for _ in range(_MOST_WAITS):
            if try_lock(lock.fileno()):
                break
            time.sleep(_WAIT_SECONDS)
        held = read_index(store, digest)
        merged = listing(index, held, candidates_in(index), first=newer)
        if {(c.key, c.hit) for c in candidates_in(merged)} == {(c.key, c.hit) for c in held}:
            return False
        merged = merged._replace(created=store.clock())
        if not (held and _rewrite(store, merged)):
            with Staging(store) as staging:
                store.remove(digest, None)
                staging.publish(merged)
    return True


def _rewrite(store: Store, index: Manifest) -> bool:
    """In place, so that no start finds it absent. Returns whether that could be done."""
    with contextlib.suppress(OSError):
        folder, encoded = os.path.join("entries", index.key_digest), index.encode()
        before = os.path.getsize(store.directory.path(folder, MANIFEST))
        with contextlib.suppress(FileNotFoundError):  # it was for the old content
            os.unlink(store.directory.path(folder, SIGNATURE))
        path = as_path(store.directory.path(folder, MANIFEST))
        with whole_file(path, sync=False) as file:
            set_mode(file.name, store.directory.file_mode())
            file.write(encoded)
        store.usage.add({"bytes": on_disk(len(encoded)) - on_disk(before)})
        return True
    return False


def with_indexes(store: Store, keys: list[str]) -> list[str]:
    """The keys, and those of the indexes that lead to any of them."""
    wanted = set(keys)
    indexes = (held.info.key for held in list_held(store) if INDEX in held.info.components)
    return keys + [k for k in indexes if any(c.key in wanted for c in _listed(store, k))]


def _listed(store: Store, digest: str) -> list[Candidate]:
    with contextlib.suppress(StoreError):
        if (entry := store.read(digest)) and INDEX in entry.manifest.key:
            return candidates_in(entry.manifest)
    return []
