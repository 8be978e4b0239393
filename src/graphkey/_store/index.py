"""An index: from a cheap key to a short list of candidates, which are the keys of other entries.

It is stored, signed and sent as an entry with no files. A candidate's conditions are in its own
entry, and are checked at each use, so a lost or stale index costs time and nothing else.
"""

import contextlib
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from graphkey._base.errors import StoreError
from graphkey._base.locking import try_lock
from graphkey._store.entries import Store
from graphkey._store.listing import list_held
from graphkey._store.manifest import DIGEST_PATTERN, INDEX, Manifest
from graphkey._store.staging import Staging

MOST_CANDIDATES = 4096
_MOST_WAITS, _WAIT_SECONDS = 100, 0.01


class Candidate(NamedTuple):
    key: str
    when: Any = None  # what JSON can hold


def candidates_in(manifest: Manifest) -> list[Candidate]:
    """The newest first."""
    with contextlib.suppress(TypeError, KeyError):
        listed = [Candidate(*each) for each in manifest.details["candidates"]]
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


def listing(index: Manifest, candidates: Iterable[Candidate]) -> Manifest:
    """The index with these in it: each once, and no more than it holds."""
    merged = dict[str, Candidate]()
    for each in candidates:
        merged.setdefault(each.key, each)
    most = min(MOST_CANDIDATES, int(index.key[INDEX].split()[-1]))
    return index._replace(details={"candidates": list(merged.values())[:most]})


def merge_index(store: Store, index: Manifest, newer: Iterable[Candidate] = ()) -> bool:
    """Adds `newer` before what this machine lists, and the index's own after it.

    Returns whether that added anything.
    """
    digest = index.key_digest
    with store.directory.open("locks", digest) as lock:
        for _ in range(_MOST_WAITS):
            if try_lock(lock.fileno()):
                break
            time.sleep(_WAIT_SECONDS)
        held = read_index(store, digest)
        merged = listing(index, (*newer, *held, *candidates_in(index)))
        if {each.key for each in candidates_in(merged)} == {each.key for each in held}:
            return False
        with Staging(store) as staging:
            store.remove(digest, None)
            staging.publish(merged._replace(created=store.clock()))
    return True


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
