"""Finds the entry for a key: on this machine, else in the remote, else by building it once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphkey._base.errors import GraphkeyError, StoreError, one_line
from graphkey._base.settings import Settings
from graphkey._cache.bypass import NOT_LOADED, Bypass, check_refusal, storage_failure
from graphkey._cache.job import Found, Job
from graphkey._cache.result import Outcome
from graphkey._keys.key import Key
from graphkey._store.home import Home
from graphkey._store.local import Store

if TYPE_CHECKING:
    from pathlib import Path

    from graphkey._cache.fetching import RemoteTier


class Shelf:
    """Serves one call. What went wrong on the way collects in `faults`, for a single warning."""

    def __init__(self, settings: Settings) -> None:
        if settings.disable:
            raise Bypass("disabled", "the cache is disabled")
        self.settings = settings
        self.faults: list[str] = []
        self._damage: str | None = None
        self._remote_tier: RemoteTier | None = None
        try:
            self.store = Store(Home.open(settings))
        except StoreError as error:
            raise Bypass("unsafe", str(error), fault=True) from error
        except OSError as error:
            raise storage_failure(error) from error

    @property
    def remote_tier(self) -> RemoteTier | None:
        if self.settings.remote and self._remote_tier is None:
            from graphkey._cache.fetching import RemoteTier

            self._remote_tier = RemoteTier(self.settings, self.store, self.faults)
        return self._remote_tier

    def obtain(self, job: Job, *, load: bool) -> Found:
        """With `load`, a hit counts only once it has loaded. A build is always loaded."""
        found = self._local(job, load=load) or self._fetch_or_build(job, load=load)
        unsent = self.settings.remote and (
            not found.tier or self.store.notes.get("unsent", job.key)
        )
        if unsent and self.remote_tier:
            self.remote_tier.share(job.key)
        if found.tier != "local" or self.store.notes.written:
            self.store.tidy(self.settings.max_size, keep=job.key)
        if not found.tier:
            self.store.flush_later(found.entry)  # last, as it holds up other writes to the disk
        return found

    def foresee(self, key: Key) -> tuple[Outcome, str]:
        """What `obtain` would do."""
        from graphkey._cache.explain import why_missing

        try:
            if self.store.find(key, trust_stamps=self.settings.memo):
                return "hit", "found in the local cache"
        except StoreError as error:
            return "miss", f"the entry is damaged: {error}"
        check_refusal(self.store, key, self.settings.max_size)
        if self.remote_tier and self.remote_tier.has(key):
            return "hit", "found in the remote cache"
        reason = why_missing(self.store, key).text
        if not self.store.home.writable():
            raise Bypass("storage", f"the cache is read-only, and misses: {reason}")
        return "miss", "; ".join([reason, *self.faults])

    def amend(self, key: Key, change: Callable[[Path], None]) -> None:
        """Replace an entry by a changed copy, for a runtime that goes on compiling as it runs."""
        from graphkey._cache.building import amend

        with contextlib.suppress(OSError, GraphkeyError, Bypass):
            if amend(self.store, key, change, self.settings.max_size):
                if self.remote_tier:
                    self.remote_tier.share(key)
                self.store.tidy(self.settings.max_size, keep=key)

    def _local(self, job: Job, *, load: bool) -> Found | None:
        try:
            entry = self.store.find(job.key, trust_stamps=self.settings.memo)
        except StoreError as error:
            self._discard(job.key, str(error))
            return None
        if entry is None or entry.record.key != job.key.components:
            return None
        self.store.mark_used(entry)
        loaded = NOT_LOADED
        if load:
            try:
                loaded = job.load(entry.artifact, entry.record.details)
            except Exception as error:
                if entry.in_place():
                    self._discard(job.key, f"it failed to load: {one_line(error)}")
                return None
            # What was loaded must be what was checked, and not what took its place since.
            if not entry.in_place():
                return None
        return Found(entry, loaded, "local", "local", "found in the local cache")

    def _discard(self, key: Key, problem: str) -> None:
        self._damage = f"the entry was damaged: {problem}"
        self.faults.append(self._damage)
        self.store.remove(key, "damaged")

    def _fetch_or_build(self, job: Job, *, load: bool) -> Found:
        from graphkey._store.locks import building

        check_refusal(self.store, job.key, self.settings.max_size)
        with building(self.store, job.key, self.settings.lock_timeout):
            found = self._local(job, load=load)  # another process may have been at it
            if found is None and self.remote_tier:
                found = self.remote_tier.fetch(job, load=load)
            return found or self._build(job)

    def _build(self, job: Job) -> Found:
        from graphkey._cache.building import build
        from graphkey._cache.explain import why_missing

        check_refusal(self.store, job.key, self.settings.max_size)
        reason = ("damaged", self._damage) if self._damage else why_missing(self.store, job.key)
        return Found(*build(self.store, job, self.settings.max_size), None, *reason)
