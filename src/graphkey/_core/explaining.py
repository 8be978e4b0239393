"""Says what a start would do, and in words why a key missed."""

import os
from typing import Any

from graphkey._base.errors import UncacheableError
from graphkey._base.failures import READ_ONLY, CacheFailure, Corrupt, StoreUnusable, as_failure
from graphkey._core.admission import admit
from graphkey._core.differences import EDITED
from graphkey._core.finding import Lookup
from graphkey._core.job import AnyJob, IndexedJob
from graphkey._core.key import CONDITIONS, RAN, Key
from graphkey._core.outcome import Outcome, Reason, bypass
from graphkey._core.process import ProcessCache
from graphkey._store.hints import GONE
from graphkey._store.manifest import without_free_text

NEW = Reason("new", "no entry for this model or its architecture")


def foresee(job: AnyJob[Any], cache: ProcessCache) -> Outcome[None]:
    """What `start` would do. Nothing is compiled or counted."""
    job.cache, key = cache, None
    try:
        lookup = Lookup(job, cache)
        key, settings = lookup.key, cache.settings
        suitable = () if settings.refresh else lookup.suitable()
        if found := next(filter(lookup.store.find, suitable), None):
            return Outcome("hit", None, Reason("local", "found in the local cache"), found)
        check_writable(lookup)
        if settings.remote and not settings.refresh and (found := _in_the_remote(lookup)):
            return Outcome("hit", None, Reason("remote", "found in the remote cache"), found)
        admit(lookup)
    except Corrupt as damage:
        return Outcome("miss", None, Reason(damage.label, f"the entry is damaged: {damage}"), key)
    except (CacheFailure, UncacheableError) as failure:
        return bypass(as_failure(failure), None, key)
    label, text = why_missing(lookup)
    text = "; ".join(filter(None, [text, *lookup.warnings, job.caveat]))
    return Outcome("miss", None, Reason(label, text), key)


def _in_the_remote(lookup: Lookup[Any]) -> Key | None:
    transfers, key = lookup.cache.transfers, lookup.key
    if isinstance(lookup.job, IndexedJob):
        transfers.fetch(lookup.cache.index_key(key), lookup.warnings, numerous=False)
        listed = lookup.cache.listed(key)
        if not (manifest := listed and transfers.first(listed, lookup.suits, lookup.warnings)):
            return None
        key = lookup.key_of(manifest)
    return key if transfers.has(key, lookup.warnings) else None


def check_writable(lookup: Lookup[Any]) -> None:
    """On a read-only cache, what somebody has to mend is the key's difference."""
    directory = lookup.store.directory
    if not os.access(directory.path("entries"), os.X_OK):
        directory.check_access()
    if not directory.writable():
        reason = f"the cache is read-only, and misses: {why_missing(lookup).text}"
        raise StoreUnusable(READ_ONLY, reason, warn=True)


def why_missing(lookup: Lookup[Any]) -> Reason:
    store, key = lookup.store, lookup.key
    if lookup.settings.refresh:
        return Reason("refresh", "the refresh setting asks for a new build")
    if lookup.damage:
        return Reason(lookup.damage.label, f"the entry was damaged: {lookup.damage}")
    if gone := store.hints.get(GONE, key):
        return Reason(gone, gone)
    if RAN in key.components and lookup.refused:
        return [*lookup.refused.values()][-1]
    if isinstance(lookup.job, IndexedJob):
        if lookup.refused:
            return lookup.job.why_none([*lookup.refused.values()])
        if gone := next(
            filter(None, (store.hints.get(GONE, d) for d in lookup.cache.listed(key))), ""
        ):
            return Reason(gone, gone)
    candidates = []
    for old in store.related(key.source):
        old = old._replace(key={name: text for name, text in old.key.items() if name != CONDITIONS})
        new = Key(without_free_text(key.components), key.source) if old.sealed else key
        if old.key != new.components and (found := lookup.job.differences(old, new)):
            is_an_edit = lookup.job.tells_edits and found == [EDITED]
            distance = (
                not is_an_edit,
                old.source.get("structure") != key.source.get("structure"),
                old.key.get("backend") != key.components.get("backend"),
                len(found),
                old.key.get("model") != key.components.get("model"),
            )
            candidates.append((distance, found))
            if is_an_edit or (not lookup.job.tells_edits and distance[1:4] == (False, False, 1)):
                break  # none that follows can be nearer
    if not candidates:
        return NEW
    # `min` keeps the first of equals, and the newest come first.
    _, found = min(candidates, key=lambda candidate: candidate[0])
    return Reason(found[0].label, "; ".join(dict.fromkeys(reason.text for reason in found)))
