"""What a start does when this machine lacks the entry: wait for it, fetch it, or build it."""

import functools
import gc
import json
from typing import TypeVar, cast

from graphkey._base import paths
from graphkey._base.errors import GraphkeyError
from graphkey._base.failures import OwnError, StoreUnusable, check_size, storage_failure
from graphkey._core import running
from graphkey._core.admission import admit
from graphkey._core.draft import Draft
from graphkey._core.explaining import check_writable, why_missing
from graphkey._core.finding import Lookup, find
from graphkey._core.job import IndexedJob, Job
from graphkey._core.key import CONDITIONS, NO_TOOLCHAIN, RAN, TOOLCHAIN, Key
from graphkey._core.outcome import Outcome
from graphkey._core.progress import compiling
from graphkey._store import locks
from graphkey._store.attempts import attempt
from graphkey._store.manifest import Manifest
from graphkey._store.staging import Staging

T = TypeVar("T")
_MOST_LOADS = 4


def fill(lookup: Lookup[T]) -> Outcome[T]:
    settings = lookup.settings
    check_writable(lookup)
    if not settings.remote:
        admit(lookup)
    if settings.build == "background":
        from graphkey._core.postponing import postpone

        if hit := fetch(lookup):
            return hit
        admit(lookup)
        if pending := postpone(lookup, why_missing(lookup)):
            return pending
    job = lookup.job
    needs_them = job.waits_for_others if isinstance(job, IndexedJob) else lambda _: False
    with locks.building(lookup.store, lookup.key, settings.lock_timeout, needs_them) as ended:
        # Another process may have built it while this one waited for the lock.
        if hit := _find_while_it_grows(lookup) or fetch(lookup):
            return hit
        admit(lookup)
        # Another's candidate need not suit this start. Those who waited then build side by side.
        if ended and isinstance(job, Job):
            raise StoreUnusable("not stored", "another process just failed to store it")
        return _build(lookup)


def _find_while_it_grows(lookup: Lookup[T]) -> Outcome[T] | None:
    """Its builder may replace an entry during our load, as when a backward graph joins it."""
    for _ in range(1 if lookup.settings.refresh else _MOST_LOADS):
        if (hit := find(lookup)) or not any(map(lookup.store.has, lookup.suitable())):
            break
    return hit


def fetch(lookup: Lookup[T]) -> Outcome[T] | None:
    if not lookup.settings.remote or lookup.settings.refresh:
        return None
    transfers, job = lookup.cache.transfers, lookup.job
    if isinstance(job, Job):
        return find(lookup) if transfers.fetch(lookup.key, lookup.warnings, job.numerous) else None
    transfers.fetch(lookup.cache.index_key(lookup.key), lookup.warnings, job.numerous)
    tried = set[str]()
    while not (hit := find(lookup)):
        listed = (d for d in lookup.cache.listed(lookup.key) if d not in {*tried, *lookup.refused})
        absent = [digest for digest in listed if not lookup.store.has(digest)]
        if not (chosen := absent and transfers.first(absent, lookup.suits, lookup.warnings)):
            break
        tried.add(chosen.key_digest)
        transfers.fetch(chosen.key_digest, lookup.warnings, numerous=False)
    return hit


def _build(lookup: Lookup[T]) -> Outcome[T]:
    job, store, why = lookup.job, lookup.store, why_missing(lookup)
    with attempt(store, lookup.own_key), Staging(store) as staging, compiling(job.subject):
        draft = Draft(staging)
        try:
            value, key = _built(lookup, draft)
        except OwnError as carried:
            carried.why_missed = why.text
            raise
        finally:
            lookup.salvaged = draft.value
        if paths.RENAMES_FOLDERS_IN_USE or isinstance(job, IndexedJob):
            lookup.salvaged = value
        else:
            del value  # it holds the folder's files open
            gc.collect()
        manifest = _manifest(lookup, key, draft, staging)
        check_size(manifest.size, lookup.settings.max_size)
        if lookup.settings.refresh:
            store.remove(key, None)
        entry = staging.publish(manifest)
        if lookup.salvaged is None:
            lookup.salvaged = cast(T, job.load(entry))
    if lookup.settings.remote:
        lookup.cache.transfers.share(key, job.numerous, quietly=bool(lookup.warnings))
    if isinstance(job, IndexedJob):
        lookup.cache.add_candidate(lookup.key, key)
    elif compiler := key.components.get(TOOLCHAIN):
        lookup.cache.add_candidate(key.extended({TOOLCHAIN: NO_TOOLCHAIN}), key, compiler)
    return Outcome("miss", lookup.salvaged, why, key, entry)


def _built(lookup: Lookup[T], draft: Draft) -> tuple[T, Key]:
    if isinstance(job := lookup.job, Job):
        value, ran = running.watched(job, functools.partial(job.build, draft))
        draft.details |= ran
        return value, lookup.key
    assert isinstance(job, IndexedJob)
    (value, conditions), ran = running.watched(job, functools.partial(job.build, draft))
    draft.details |= ran
    if ran:  # so that another source makes another candidate
        conditions |= {RAN: str(Key(ran[RAN]))}
    draft.details[CONDITIONS] = conditions
    return value, lookup.key.under(conditions)


def _manifest(lookup: Lookup[T], key: Key, draft: Draft, staging: Staging) -> Manifest:
    try:
        draft.finish()
        files = staging.files()
    except GraphkeyError as error:
        raise storage_failure(error) from error
    seconds = draft.seconds or 0.0
    return Manifest(
        key=key.components,
        files=files,
        details=json.loads(json.dumps(draft.details)),
        source=lookup.key.source,
        created=lookup.store.clock(),
        compile_seconds=seconds,
        proof=draft.proof,
        plain_seconds=seconds if draft.plain_seconds is None else draft.plain_seconds,
        load_seconds=draft.load_seconds,
    )
