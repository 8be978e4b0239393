"""The model that a start gave: loads it when it is first needed, runs it, and exports it."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from graphkey._backends.protocol import Backend
from graphkey._base.errors import UncacheableError, UsageError
from graphkey._base.settings import Settings
from graphkey._cache.lookup import Lookup
from graphkey._cache.outcomes import NOT_LOADED, Bypass, Hit, Start
from graphkey._cache.result import Result
from graphkey._cache.start import start
from graphkey._cache.uncached import load_uncached
from graphkey._store.entries import Store


class Served:
    def __init__(self, ended: Start, backend: Backend, settings: Settings) -> None:
        outcome = ended.outcome
        self.request, self.backend, self.loaded = ended.request, backend, outcome.loaded
        # Without what was loaded, which a session holds on to by itself.
        self.start = ended._replace(outcome=outcome._replace(loaded=NOT_LOADED))
        self._entry = None if isinstance(outcome, Bypass) else outcome.entry
        self._settings = settings

    def result(self, load: Callable[[], Any] | None = None) -> Result:
        ended = self.start
        return Result(
            ended.name,
            ended.reason,
            ended.key,
            folder=self._entry.artifact if self._entry else None,
            tier=ended.outcome.tier if isinstance(ended.outcome, Hit) else None,
            seconds=ended.seconds,
            seconds_saved=ended.seconds_saved,
            verified=ended.verified,
            load=load or self.load,
            run=self.run,
            save=self.save if ended.snapshot else None,
        )

    def load(self) -> Any:
        if self.loaded is NOT_LOADED:
            self.loaded = self._load_entry() if self._entry else self._load_uncached()
        return self.loaded

    def run(self, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self.backend.run(self.request, loaded, inputs)
        except UncacheableError:
            if self._entry is None:
                raise
        self._entry, self.loaded = None, self._load_uncached()
        return self.backend.run(self.request, self.loaded, inputs)

    def save(self, directory: str | os.PathLike[str]) -> None:
        from graphkey._cache.export import export

        snapshot = self.start.snapshot
        if not (snapshot and snapshot.unchanged()):
            raise UsageError(f"{self.request.source.name} has changed since it was compiled.")
        export(self.request, self.backend, self._settings, directory)

    def _load_uncached(self) -> Any:
        return load_uncached(self.request, self.backend)

    def _load_entry(self, *, retry: bool = True) -> Any:
        request, key, settings = self.request, self.start.key, self._settings
        assert self._entry is not None and key is not None
        with contextlib.suppress(Exception):
            store = Store.open(settings)
            entry = store.check(self._entry)
            lookup = Lookup(request, self.backend, key, store, settings)
            loaded = lookup.load(entry.artifact, entry.manifest.details)
            if entry.in_place():
                return loaded
        if not retry:
            return self._load_uncached()
        # The entry was pruned or damaged since it was found.
        again = start(
            request._replace(source=request.source.again()), self.backend, settings, load=True
        )
        served = Served(again, self.backend, settings)
        unloaded = served.loaded is NOT_LOADED and served._entry
        return served._load_entry(retry=False) if unloaded else served.load()
