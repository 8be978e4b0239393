"""The model that a start gave: loads it when it is first needed, runs it, and exports it."""

import contextlib
import os
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from graphkey._base.errors import UncacheableError, UsageError
from graphkey._base.failures import as_failure
from graphkey._core.outcome import Outcome, bypass
from graphkey._core.report import report, retract
from graphkey._core.start import obtain
from graphkey._models.caching.job import ModelJob
from graphkey._models.caching.result import Result
from graphkey._models.caching.uncached import load_uncached
from graphkey._store.attempts import attempt, own_key


class Served:
    def __init__(self, job: ModelJob, outcome: Outcome[Any]) -> None:
        self.job, self.request, self.backend = job, job.request, job.backend
        # Apart, as a session that has this for its result must not be kept alive by it.
        self.loaded, self.outcome = outcome.value, outcome._replace(value=None, failure=None)
        self._entry = outcome.entry
        self._result: Callable[[], Result | None] = lambda: None

    def result(self, load: Callable[[], Any] | None = None) -> Result:
        """With a `load`, it is that which holds the model."""
        if load:
            self.loaded = None
        save = self.save if self.job.snapshot else None
        self._result = weakref.ref(
            made := Result.of(self.outcome, load or self.load, self.run, save)
        )
        return made

    def load(self) -> Any:
        if self.loaded is None and self._entry:
            self.loaded = self._load_entry()
        if self.loaded is None:
            self.loaded = load_uncached(self.request, self.backend)
        return self.loaded

    def run(self, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self.backend.run(self.request, loaded, inputs)
        except UncacheableError as refusal:
            if self._entry is None:
                raise
            outcome, began = (
                bypass(as_failure(refusal), None, self.outcome.key),
                time.perf_counter(),
            )
        self._entry = self.loaded = None
        loaded = self.load()
        self._correct(outcome, began)
        return self.backend.run(self.request, loaded, inputs)

    def save(self, directory: str | os.PathLike[str]) -> None:
        from graphkey._models.caching.export import export

        if not (self.job.snapshot and self.job.snapshot.unchanged()):
            raise UsageError(f"{self.request.source.name} has changed since it was compiled.")
        export(self.request, self.backend, self.job.cache.settings, directory)

    def _load_entry(self) -> Any:
        assert self._entry
        cache = self.job.cache
        with contextlib.suppress(Exception):
            entry = (store := cache.open()).check(self._entry)
            with attempt(store, own_key(entry.digest)):
                loaded = self.job.load_from(entry.artifact, entry.manifest.details)
            if entry.in_place():
                return loaded
        # The entry was pruned or damaged since it was found.
        again = ModelJob(self.request._replace(source=self.request.source.again()), self.backend)
        began = time.perf_counter()
        if (outcome := obtain(again, again.plain, cache)).name != "hit":
            self._correct(outcome, began)
        return outcome.value

    def _correct(self, outcome: Outcome[Any], began: float) -> None:
        """The start did compile after all, so it was no hit and saved nothing."""
        if self.outcome.name == "hit":
            retract(self.outcome, self.job.subject, self.job.cache)
        outcome = report(outcome, self.job.subject, self.job.cache, began)
        self.outcome = outcome._replace(value=None, failure=None)
        if result := self._result():
            result._ended_as(self.outcome)
