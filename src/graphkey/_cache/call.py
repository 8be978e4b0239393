"""Keeps the books of one call: its time, its counter and its one warning."""

import functools
import time
from collections.abc import Callable
from typing import Any

from graphkey._backends.protocol import Runner
from graphkey._base import log
from graphkey._base.settings import Settings
from graphkey._cache.bypass import Bypass, refuse
from graphkey._cache.job import Found
from graphkey._cache.result import Outcome, Result, Saver
from graphkey._cache.shelf import Shelf
from graphkey._frontends.source import Source
from graphkey._keys.key import Key
from graphkey._keys.memo import Sighting


class Call:
    def __init__(self, settings: Settings, name: str) -> None:
        self.settings = settings
        self.name = name
        self.key: Key | None = None
        self._started = time.perf_counter()
        self._opened: Shelf | Bypass
        try:
            self._opened = Shelf(settings)
        except Bypass as bypass:
            self._opened = bypass

    @property
    def shelf(self) -> Shelf:
        if isinstance(self._opened, Bypass):
            raise self._opened
        return self._opened

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def sight(self, source: Source) -> Sighting:
        remembers = self.settings.memo and isinstance(self._opened, Shelf)
        return Sighting(source, self.shelf.store.notes if remembers else None)

    def served(
        self, found: Found, load: Callable[[], Any], run: Runner, save: Saver | None = None
    ) -> Result:
        seconds = self.seconds
        saved = max(0.0, found.entry.record.compile_seconds - seconds) if found.tier else 0.0
        outcome: Outcome = "hit" if found.tier else "miss"
        counts = {f"{outcome} {found.kind}": 1, "seconds_saved": round(saved, 4)}
        self.shelf.store.statistics.add(counts)
        if self.shelf.faults:
            log.warn(f"{self.name}: {self.shelf.faults[0]}")
        elif not found.tier:
            log.info(f"{self.name}: miss: {found.reason}")
        return Result(
            outcome,
            found.reason,
            self.key,
            folder=found.entry.artifact,
            tier=found.tier,
            seconds=seconds,
            seconds_saved=saved,
            load=load,
            run=run,
            save=save,
        )

    def bypassed(
        self, bypass: Bypass, loaded: Any, run: Runner, save: Saver | None = None
    ) -> Result:
        """Call this after the plain load: if that fails, its error is all there is to say."""
        self.count(bypass)
        return Result(
            "bypass",
            str(bypass),
            self.key,
            seconds=self.seconds,
            load=lambda: loaded,
            run=run,
            save=save,
        )

    def count(self, bypass: Bypass) -> None:
        faults = []
        if isinstance(self._opened, Shelf):
            faults, store = self._opened.faults, self._opened.store
            store.statistics.add({f"bypass {bypass.kind}": 1})
            if bypass.build_error and self.key:
                refuse(store, self.key, bypass)
        if bypass.fault:
            _warn_once(self.settings.dir, f"not using the cache: {bypass}")
        elif faults:
            log.warn(f"{self.name}: {faults[0]}")
        else:
            log.info(f"{self.name}: bypass: {bypass}")


@functools.lru_cache(maxsize=64)
def _warn_once(directory: str | None, message: str) -> None:
    """A program with fifty sessions should hear of a full disk once."""
    log.warn(message)
