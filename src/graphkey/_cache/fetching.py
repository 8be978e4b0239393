"""The remote as a tier of the cache: whatever is wrong with it makes a miss and a warning."""

import contextlib
import os
from collections.abc import Callable
from typing import TypeVar

from graphkey._base.errors import GraphkeyError, StoreError, one_line
from graphkey._base.settings import Settings
from graphkey._cache.bypass import NOT_LOADED, check_size, storage_failure
from graphkey._cache.job import Found, Job
from graphkey._keys.key import Key
from graphkey._sharing.objects import AbsentError, UnreachableError
from graphkey._sharing.remote import Remote
from graphkey._sharing.trust import UntrustedError
from graphkey._store.local import Store
from graphkey._store.staging import Staging

T = TypeVar("T")


class RemoteTier:
    def __init__(self, settings: Settings, store: Store, faults: list[str]) -> None:
        self._settings = settings
        self._store = store
        self._faults = faults
        self._remote: Remote | None = None

    @property
    def remote(self) -> Remote:
        self._remote = self._remote or Remote(self._settings, self._store).require_trust()
        return self._remote

    def has(self, key: Key) -> bool:
        return self._guarded(lambda: self.remote.find(key)) is not None

    def fetch(self, job: Job, *, load: bool) -> Found | None:
        try:
            return self._guarded(lambda: self._download(job, load=load))
        except OSError as error:
            raise storage_failure(error) from error

    def share(self, key: Key) -> None:
        with contextlib.suppress(GraphkeyError):  # the look-up has said what is wrong
            self.remote.upload_later(key, quietly=bool(self._faults))

    def _download(self, job: Job, *, load: bool) -> Found | None:
        envelope = self.remote.find(job.key)
        if envelope is None or envelope.record.key != job.key.components:
            return None
        record, loaded = envelope.record, NOT_LOADED
        check_size(record.size, self._settings.max_size)
        with Staging(self._store) as staging:
            self.remote.download(job.key, record, staging)
            try:
                if load and os.name != "nt":
                    loaded = job.load(str(staging.artifact), record.details)
            except Exception as error:
                raise StoreError(f"it failed to load: {one_line(error)}") from error
            entry = staging.publish(record, envelope.encoded, envelope.signature)
        return Found(entry, loaded, "remote", "remote", "found in the remote cache")

    def _guarded(self, action: Callable[[], T]) -> T | None:
        try:
            remote = self.remote
            if remote.resting("contacting") or remote.resting("reading from"):
                return None
            return action()
        except AbsentError:
            pass  # pruned between its record and its blobs
        except UnreachableError as error:
            self._faults.append(remote.rest("contacting", error))
        except UntrustedError as error:
            self._faults.append(f"refused its entry in {remote.name}: {error}")
        except StoreError as error:
            # Uploads go on, which is what replaces the damaged entry.
            damage = StoreError(f"an entry is damaged: {error}")
            self._faults.append(remote.rest("reading from", damage))
        except GraphkeyError as error:
            self._faults.append(f"not using the remote: {error}")
        return None
