"""Looks for the entry of one key: on this machine, and then in the remote."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphkey._backends.protocol import Backend, Details
from graphkey._backends.request import Request
from graphkey._base.errors import GraphkeyError, UncacheableError, one_line
from graphkey._base.failures import CacheFailure, Corrupt, Transient
from graphkey._base.paths import as_path, utf8_path
from graphkey._base.settings import Settings
from graphkey._cache.key import Key
from graphkey._cache.outcomes import NOT_LOADED, Hit
from graphkey._remote.uploads import UploadQueue
from graphkey._store.attempts import attempt
from graphkey._store.entries import Entry, Store

if TYPE_CHECKING:
    from pathlib import Path

    from graphkey._cache.fetching import Fetcher


class Lookup:
    """Serves one start. With `load`, an entry is a hit only once it has loaded."""

    def __init__(
        self, request: Request, backend: Backend, key: Key, store: Store, settings: Settings
    ) -> None:
        self.request, self.backend, self.key = request, backend, key
        self.store, self.settings = store, settings
        self.warnings: list[str] = []  # of which the start logs the first
        self.damage: Corrupt | None = None
        self.verified: bool | None = None
        self._fetcher: Fetcher | None = None

    def local(self, *, load: bool) -> Hit | None:
        try:
            entry = self.store.find(self.key)
            if entry is None or entry.manifest.key != self.key.components:
                return None
            self.store.mark_used(entry)
            try:
                note = self._verify(entry) if self.settings.verify else ""
                loaded = self.load(entry.artifact, entry.manifest.details) if load else NOT_LOADED
            except (CacheFailure, UncacheableError):
                raise
            except Exception as error:
                self._check_load_failure(entry, error)
                return None
            # What was loaded must be what was checked, and not what took its place since.
            return Hit(entry, loaded, "local", note) if entry.in_place() else None
        except Corrupt as damage:
            self.damage = damage
            self.warnings.append(f"the entry was damaged: {damage}")
            self.store.remove(self.key, damage.label)
            return None

    def remote(self, *, load: bool) -> Hit | None:
        if self.fetcher is None:
            return None
        fetched = self.fetcher.fetch(self.key, self.load if load else None)
        if fetched and self.settings.verify:
            hit = self.local(load=load)
            return hit and hit._replace(tier="remote")
        return fetched

    def load(self, folder: str, details: Details) -> Any:
        given: Any = folder if folder.isascii() else utf8_path(folder)
        given = given if self.backend.loads_from_text else as_path(given)
        with attempt(self.store, self.key):
            return self.backend.load(self.request._replace(amend=self._amend), given, details)

    @property
    def fetcher(self) -> Fetcher | None:
        if self.settings.remote and self._fetcher is None:
            from graphkey._cache.fetching import Fetcher

            self._fetcher = Fetcher(self.settings, self.store, self.warnings)
        return self._fetcher

    def settle(self, *, stored: bool, built: bool) -> None:
        """Upload what the remote lacks, and hold the size limit if anything was written."""
        unsent = self.settings.remote and (built or self.key in UploadQueue(self.store.directory))
        if unsent and self.fetcher:
            self.fetcher.share(self.key)
        if stored or self.store.hints.written:
            from graphkey._store.housekeeping import tidy

            tidy(self.store, self.settings.max_size, keep=self.key)

    def _verify(self, entry: Entry) -> str:
        from graphkey._cache.proof import verify

        try:
            self.verified, note = verify(self.request, self.backend, self.store, entry)
        except Corrupt:
            self.verified = False
            raise
        return note

    def _check_load_failure(self, entry: Entry, error: Exception) -> None:
        """Only bytes that fail their digest are damage. The cause may be the caller's options."""
        if entry.in_place() and self.store.find(self.key, sound=set()):
            reason = f"its entry is whole, but failed to load: {one_line(error)}"
            raise Transient("not loaded", reason, warn=True) from error

    def _amend(self, change: Callable[[Path], None]) -> None:
        from graphkey._store.staging import amend

        with contextlib.suppress(OSError, GraphkeyError):
            if amend(self.store, self.key, change, self.settings.max_size):
                self.settle(stored=True, built=True)
