"""A model on a backend, as a job of the core."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import UsageError
from graphkey._base.failures import CacheFailure, Pointless, SourceChanged
from graphkey._base.paths import as_path, utf8_path
from graphkey._base.places import place_of
from graphkey._core.job import Cost, Job, Subject, Verdict
from graphkey._core.key import Key
from graphkey._core.outcome import Reason
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.backends.required import Details
from graphkey._models.backends.shapes import check_shapes
from graphkey._models.caching.key import key_for, tuned
from graphkey._models.caching.snapshot import Snapshot, identify
from graphkey._store.entries import Entry
from graphkey._store.manifest import Manifest

if TYPE_CHECKING:
    from pathlib import Path

    from graphkey._core.draft import Draft


class ModelJob(Job[Any]):
    """Its value is the backend's loaded model. A caller that has the `snapshot` passes it."""

    def __init__(
        self, request: Request, backend: Backend, snapshot: Snapshot | None = None
    ) -> None:
        self.request, self.backend, self.snapshot = request, backend, snapshot
        self.subject = Subject(request.source.name, backend.registered_name, request.source.path)
        self._key: Key | None = None

    def key(self) -> Key:
        settings = self.cache.settings
        hints = self.cache.store.hints if settings.memo else None
        snapshot = self.identified(
            self.snapshot or identify(self.request.source, hints, self.screen)
        )
        self.request, self.caveat = tuned(self.request, self.backend, settings)
        self._key = key = key_for(self.request, self.backend, snapshot, settings.namespace)
        if self.request.source.path:
            key.source["place"] = place_of(self.request.source.path)
        return key

    def load(self, entry: Entry) -> Any:
        return self.load_from(entry.artifact, entry.manifest.details)

    def build(self, draft: Draft) -> Any:
        from graphkey._models.caching.building import build

        assert self.snapshot
        return build(self.request, self.backend, self.snapshot, draft, self.load_from)

    def cost(self) -> Cost:
        planning = self.backend
        if why := planning.why_pointless(self.request):
            raise Pointless(why)
        return Cost(*planning.cost(self.request))

    def verify(self, entry: Entry) -> Verdict:
        from graphkey._models.caching.proof import verify

        return verify(self.request, self.backend, entry)

    def differences(self, old: Manifest, key: Key) -> list[Reason]:
        from graphkey._models.caching.explain import differences

        return differences(old, key)

    def write_down(self, folder: Path, key: Key) -> dict[str, Any] | None:
        from graphkey._models.caching.recording import table_for

        assert self.snapshot and self._key
        return table_for(
            self.request, self.backend, self.snapshot, self._key, self.cache.settings, folder
        )

    def meanwhile(self) -> Callable[[], Any] | None:
        if type(self.backend).load_plain is not Backend.load_plain:
            return functools.partial(self.backend.load_plain, self.request)
        reference = self.backend.reference(self.request)
        return reference and (lambda: reference)

    def plain(self, failure: CacheFailure) -> Any:
        """The model without the cache, for a caller that has no way of its own."""
        from graphkey._models.caching.uncached import load_after

        if self.snapshot is None or isinstance(failure, SourceChanged):
            self.snapshot = identify(self.request.source.again(), None)
        snapshot = self.identified(self.snapshot)
        again = functools.partial(ModelJob, self.request, self.backend, snapshot)
        return load_after(failure, self.request, self.backend, again)

    def identified(self, snapshot: Snapshot) -> Snapshot:
        self.request, self.snapshot = about(self.request, snapshot, self.backend), snapshot
        return snapshot

    def screen(self, outline: Any) -> None:
        """May bypass the cache before the model is read, which takes a `plain` that needs none."""

    def load_from(self, folder: str, details: Details) -> Any:
        request = self.request._replace(amend=functools.partial(self.cache.amend, self._key or ""))
        return self.backend.load(request, as_path(utf8_path(folder)), details)


class HookedJob(ModelJob):
    """For `intercept`, where the runtime itself can load a model that graphkey has not read."""

    def __init__(self, request: Request, backend: Backend, natively: Callable[[], Any]) -> None:
        super().__init__(request, backend)
        self._natively = natively

    def meanwhile(self) -> Callable[[], Any]:
        return self._natively

    def screen(self, outline: Any) -> None:
        from graphkey._models.caching.screening import screen

        screen(self.request, self.backend, self.cache.settings, self.cache.store, outline)


class UnloadedJob(ModelJob):
    """A hit's value is None, for a caller that may want no more than the artifact."""

    def load(self, entry: Entry) -> None:
        return None


def about(request: Request, snapshot: Snapshot, backend: Backend) -> Request:
    """The request, once it is known what its model is."""
    summary = snapshot.summary
    if summary.format not in backend.formats:
        raise UsageError(
            f"{request.source.name} is in the {summary.format} format, "
            f"which the {backend.registered_name} backend does not take."
        )
    if request.shapes:
        check_shapes(request.shapes, summary)
    return request._replace(source=snapshot.source, summary=summary)
