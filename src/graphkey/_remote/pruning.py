"""Removes a remote's old entries, and the blobs that no entry needs, while others write to it.

A writer announces its blobs and then looks for doomed ones. A pruner dooms its blobs and then looks
for announced ones. Whichever comes second sees the other, so no entry ever names a deleted blob.
"""

import os
import re
import time
from collections import defaultdict

from graphkey._base.errors import StoreError
from graphkey._remote import layout
from graphkey._remote.objects import Listed, Objects
from graphkey._store.housekeeping import Removal
from graphkey._store.listing import EntryInfo
from graphkey._store.manifest import DIGEST_PATTERN

# In format 1 nothing is announced, so a young blob without a manifest may yet get one.
_OLD_UPLOAD_SECONDS = 3600
_AT_A_TIME = 1000


def prune(objects: Objects, now: float, max_age: float, *, dry_run: bool) -> Removal:
    """Manifests go first, so that none is ever left naming a blob that is gone."""
    parts = [each(objects, now, max_age, dry_run) for each in (_prune_shared, _prune_format_1)]
    return Removal([e for p in parts for e in p.entries], sum(p.freed_bytes for p in parts))


def _prune_shared(objects: Objects, now: float, max_age: float, dry_run: bool) -> Removal:
    blobs = {blob.name: blob.size for blob in _listed(objects, layout.BLOBS)}
    old = [each for each in _listed(objects, layout.MANIFESTS) if now - each.written > max_age]
    names = [f"{layout.MANIFESTS}/{record.name}" for record in old]
    entries = [
        _info(record, sum(blobs.get(digest, 0) for digest in named))
        for record, named in zip(old, _digests_in(objects, names), strict=True)
    ]
    if not dry_run:
        objects.delete(names + _abandoned(objects, now))
    unneeded = blobs.keys() - _needed(objects, now, without=set(names) if dry_run else set())
    if unneeded and not dry_run:
        notice, began = f"{layout.DOOMED}/{os.urandom(32).hex()}", time.monotonic()
        objects.write({notice: "\n".join(unneeded).encode()})
        unneeded -= _needed(objects, now, without=set())
        doomed = [f"{layout.BLOBS}/{digest}" for digest in unneeded]
        for start in range(0, len(doomed), _AT_A_TIME):
            if time.monotonic() - began > layout.DOOMED_SECONDS / 2:
                raise StoreError("it took too long to be safe. Run it again to go on")
            objects.delete(doomed[start : start + _AT_A_TIME])
        objects.delete([notice])
    return Removal(entries, sum(r.size for r in old) + sum(blobs[digest] for digest in unneeded))


def _needed(objects: Objects, now: float, without: set[str]) -> set[str]:
    """Announcements are read first, as one goes only after its manifest has come."""
    live = [
        f"{layout.UPLOADING}/{each.name}"
        for each in _listed(objects, layout.UPLOADING)
        if now - each.written <= layout.UPLOADING_SECONDS
    ]
    announced = _digests_in(objects, live)
    records = {f"{layout.MANIFESTS}/{each.name}" for each in _listed(objects, layout.MANIFESTS)}
    return set().union(*announced, *_digests_in(objects, sorted(records - without)))


def _abandoned(objects: Objects, now: float) -> list[str]:
    lifetimes = {layout.UPLOADING: layout.UPLOADING_SECONDS, layout.DOOMED: layout.DOOMED_SECONDS}
    return [
        f"{folder}/{each.name}"
        for folder, seconds in lifetimes.items()
        for each in _listed(objects, folder)
        if now - each.written > seconds
    ]


def _prune_format_1(objects: Objects, now: float, max_age: float, dry_run: bool) -> Removal:
    records = {record.name: record for record in _listed(objects, layout.OLD_MANIFESTS)}
    old = {key for key, record in records.items() if now - record.written > max_age}
    kept = sorted(records.keys() - old)
    named = dict(
        zip(kept, _digests_in(objects, [f"{layout.OLD_MANIFESTS}/{k}" for k in kept]), strict=True)
    )
    doomed, sizes = [], defaultdict[str, int](int)
    for blob in _listed(objects, layout.OLD_BLOBS, f"{DIGEST_PATTERN}/{DIGEST_PATTERN}"):
        key, digest = blob.name.split("/")
        if key in old:
            unwanted = blob.written <= records[key].written
        else:
            aged = now - blob.written > max(max_age, _OLD_UPLOAD_SECONDS)
            unwanted = aged and digest not in named.get(key, ())
        if unwanted:
            doomed.append(f"{layout.OLD_BLOBS}/{blob.name}")
            sizes[key] += blob.size
    if not dry_run:
        objects.delete([f"{layout.OLD_MANIFESTS}/{key}" for key in sorted(old)])
        objects.delete(doomed)
    entries = [_info(records[key], sizes[key]) for key in sorted(old)]
    return Removal(entries, sum(sizes.values()) + sum(records[key].size for key in old))


def _listed(objects: Objects, folder: str, pattern: str = DIGEST_PATTERN) -> list[Listed]:
    return [each for each in objects.listing(folder) if re.fullmatch(pattern, each.name)]


def _digests_in(objects: Objects, names: list[str]) -> list[set[str]]:
    """By their look alone, so that a manifest that nobody here trusts still keeps its blobs."""
    return [
        set(re.findall(DIGEST_PATTERN, (data or b"").decode("latin-1")))
        for start in range(0, len(names), _AT_A_TIME)
        for data in objects.read(names[start : start + _AT_A_TIME])
    ]


def _info(record: Listed, blob_bytes: int) -> EntryInfo:
    return EntryInfo(
        record.name, "", "", record.size + blob_bytes, record.written, record.written, 0
    )
