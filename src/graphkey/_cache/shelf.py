"""Finds the entry for a key, or builds it once and stores it."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from graphkey._base.errors import GraphkeyError, StoreError, one_line
from graphkey._base.settings import Settings
from graphkey._base.units import format_size
from graphkey._cache.result import Outcome
from graphkey._keys.key import Key
from graphkey._store.home import Home
from graphkey._store.local import Entry, Store
from graphkey._store.record import Record

if TYPE_CHECKING:
    from graphkey._sharing.remote import Remote

T = TypeVar("T")

# A build can fail for a passing reason that nobody recognized, so a refusal does not last.
_REFUSAL_SECONDS = 7 * 24 * 3600

NOT_LOADED: Any = object()

Builder = Callable[[Path, Path], dict[str, Any] | None]
"""Fills the first folder, and may use the second for scratch."""


class Bypass(Exception):
    """The cache cannot serve this call. `fault` says that somebody should hear of it."""

    def __init__(self, kind: str, reason: str, *, fault: bool = False) -> None:
        super().__init__(reason)
        self.kind = kind
        self.fault = fault
        self.loaded = NOT_LOADED  # what was built all the same, to save a second compile
        self.build_error: Exception | None = None


class Job(NamedTuple):
    key: Key
    builders: Callable[[], Iterable[Builder]]
    load: Callable[[Path, dict[str, Any]], Any]
    unchanged: Callable[[], bool] = lambda: True


class Found(NamedTuple):
    entry: Entry
    loaded: Any
    tier: str | None  # None if it was built
    kind: str
    reason: str


class Shelf:
    """Serves one call. What went wrong on the way collects in `faults`, for a single warning."""

    def __init__(self, settings: Settings) -> None:
        if settings.disable:
            raise Bypass("disabled", "the cache is disabled")
        self.settings = settings
        self.faults: list[str] = []
        self._damage: str | None = None
        self._remote: Remote | None = None
        try:
            self.store = Store(Home.open(settings))
        except StoreError as error:
            raise Bypass("unsafe", str(error), fault=True) from error
        except OSError as error:
            raise _storage_failure(error) from error

    def obtain(self, job: Job, *, load: bool) -> Found:
        """With `load`, a hit counts only once it has loaded. A build is always loaded."""
        found = self._local(job, load=load)
        if found is None:
            from graphkey._store.locks import building

            self.check_refusal(job.key)
            with building(self.store, job.key, self.settings.lock_timeout):
                found = (
                    self._local(job, load=load) or self._fetch(job, load=load) or self._build(job)
                )
        if found.tier is None or (self.settings.remote and self.store.notes.get("unsent", job.key)):
            self._share(job.key)
        if found.tier != "local" or self.store.notes.written:
            self._tidy(job.key)
        return found

    def foresee(self, key: Key) -> tuple[Outcome, str]:
        """What `obtain` would do."""
        from graphkey._cache.explain import why_missing

        try:
            if self.store.find(key, trust_stamps=self.settings.memo):
                return "hit", "found in the local cache"
        except StoreError as error:
            return "miss", f"the entry is damaged: {error}"
        self.check_refusal(key)
        if self._from_remote(lambda remote: remote.find(key)):
            return "hit", "found in the remote cache"
        reason = why_missing(self.store, key).text
        if not self.store.home.writable():
            raise Bypass("storage", f"the cache is read-only, and misses: {reason}")
        return "miss", "; ".join([reason, *self.faults])

    def amend(self, key: Key, change: Callable[[Path], None]) -> None:
        """Replace an entry by a changed copy, for a runtime that goes on compiling as it runs."""
        import shutil

        from graphkey._store.staging import Staging

        with contextlib.suppress(OSError, GraphkeyError, Bypass), Staging(self.store) as staging:
            if (entry := self.store.find(key)) is None:
                return
            shutil.copytree(entry.artifact, staging.artifact, dirs_exist_ok=True)
            change(staging.artifact)
            staging.start_syncing()
            record = entry.record._replace(files=staging.files(), created=time.time())
            self._check_size(record.size)
            if (
                record.files != entry.record.files
                and entry.in_place()
                and self.store.remove(key, None)
            ):
                staging.publish(record)
                self._share(key)
                self._tidy(key)

    def open_remote(self) -> Remote:
        from graphkey._sharing.remote import Remote

        self._remote = self._remote or Remote(self.settings, self.store).require_trust()
        return self._remote

    def _share(self, key: Key) -> None:
        if self.settings.remote:
            with contextlib.suppress(GraphkeyError):  # the look-up has said what is wrong
                self.open_remote().upload_later(key, quietly=bool(self.faults))

    def _from_remote(self, action: Callable[[Remote], T | None]) -> T | None:
        """Whatever is wrong with the remote makes a miss and a warning, never an error."""
        if not self.settings.remote:
            return None
        from graphkey._sharing.objects import AbsentError, UnreachableError
        from graphkey._sharing.trust import UntrustedError

        try:
            remote = self.open_remote()
            if remote.resting("contacting") or remote.resting("reading from"):
                return None
            return action(remote)
        except AbsentError:
            pass  # pruned between its record and its blobs
        except UnreachableError as error:
            self.faults.append(remote.rest("contacting", error))
        except UntrustedError as error:
            self.faults.append(f"refused its entry in {remote.name}: {error}")
        except StoreError as error:
            # Uploads go on, which is what replaces the damaged entry.
            self.faults.append(
                remote.rest("reading from", StoreError(f"an entry is damaged: {error}"))
            )
        except GraphkeyError as error:
            self.faults.append(f"not using the remote: {error}")
        return None

    def _fetch(self, job: Job, *, load: bool) -> Found | None:
        def fetch(remote: Remote) -> Found | None:
            from graphkey._store.staging import Staging

            envelope = remote.find(job.key)
            if envelope is None or envelope.record.key != job.key.components:
                return None
            record, loaded = envelope.record, NOT_LOADED
            self._check_size(record.size)
            with Staging(self.store) as staging:
                remote.download(job.key, record, staging)
                try:
                    if load and os.name != "nt":
                        loaded = job.load(staging.artifact, record.details)
                except Exception as error:
                    raise StoreError(f"it failed to load: {one_line(error)}") from error
                entry = staging.publish(record, envelope.encoded, envelope.signature)
            return Found(entry, loaded, "remote", "remote", "found in the remote cache")

        try:
            return self._from_remote(fetch)
        except OSError as error:
            raise _storage_failure(error) from error

    def _tidy(self, keep: Key) -> None:
        from graphkey._store.housekeeping import tidy

        with contextlib.suppress(OSError, StoreError):
            tidy(self.store, self.settings.max_size, keep)

    def refuse(self, key: Key, bypass: Bypass, size: int = 0) -> None:
        """Remember that this key cannot be stored, so that it is not tried at every start."""
        refusal = {"kind": bypass.kind, "reason": str(bypass), "size": size, "time": time.time()}
        self.store.notes.put("refused", key, refusal)

    def check_refusal(self, key: Key) -> None:
        refusal = self.store.notes.get("refused", key)
        if refusal and 0 <= time.time() - refusal["time"] < _REFUSAL_SECONDS:
            if not refusal["size"]:
                raise Bypass(refusal["kind"], refusal["reason"])
            self._check_size(refusal["size"])

    def _check_size(self, size: int) -> None:
        if 0 < self.settings.max_size < size:
            raise Bypass(
                "too large",
                f"the artifact takes {format_size(size)}, more than the cache's limit of "
                f"{format_size(self.settings.max_size)}. Raise GRAPHKEY_MAX_SIZE",
                fault=True,
            )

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

    def _build(self, job: Job) -> Found:
        from graphkey._cache.explain import Reason, why_missing

        self.check_refusal(job.key)
        reason = (
            Reason("damaged", self._damage) if self._damage else why_missing(self.store, job.key)
        )
        errors: list[Exception] = []
        try:
            for builder in job.builders():
                if built := self._try(job, builder, errors):
                    errors.clear()  # their tracebacks would keep what was loaded alive
                    return Found(*built, None, *reason)
        except (OSError, StoreError) as error:
            raise _storage_failure(error) from error
        cause = one_line(errors[0]) if errors else "no saved form would behave the same"
        bypass = Bypass("unsavable", f"the model cannot be saved and loaded again: {cause}")
        bypass.build_error = errors[0] if errors else None
        raise bypass

    def _try(self, job: Job, builder: Builder, errors: list[Exception]) -> tuple[Entry, Any] | None:
        from graphkey._store.staging import Staging

        changed = Bypass("source changed", "the model changed during the compile")
        with Staging(self.store) as staging:
            started = time.perf_counter()
            try:
                details = json.loads(json.dumps(builder(staging.artifact, staging.scratch) or {}))
                seconds = time.perf_counter() - started
                staging.start_syncing()
                loaded = job.load(staging.artifact, details)
            except Exception as error:
                staging.check_room()
                if not job.unchanged():
                    raise changed from error
                errors.append(error)
                return None
            if not job.unchanged():
                raise changed
            if os.name == "nt":  # a folder with a mapped file in it cannot be renamed
                loaded = NOT_LOADED
            try:
                files = staging.files()
                record = Record(
                    job.key.components, files, details, job.key.source, time.time(), seconds
                )
                self._check_size(record.size)
                return staging.publish(record), loaded
            except Bypass as too_large:
                self.refuse(job.key, too_large, record.size)
                too_large.loaded = loaded
                raise
            except (OSError, GraphkeyError) as error:
                failure = _storage_failure(error)
                failure.loaded = loaded
                raise failure from error


def _storage_failure(error: Exception) -> Bypass:
    cause = getattr(error, "strerror", None) or one_line(error)
    return Bypass("storage", f"the cache folder cannot be written: {cause}", fault=True)
