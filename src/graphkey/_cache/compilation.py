"""One model through the cache, from its source to a result."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from graphkey._backends.protocol import Backend, Recipe
from graphkey._backends.request import Request, ShapesLike, checked_shapes
from graphkey._base.digest import hex_digest
from graphkey._base.errors import UncacheableError, UsageError
from graphkey._base.paths import as_path
from graphkey._base.settings import Settings
from graphkey._cache.bypass import NOT_LOADED, Bypass
from graphkey._cache.call import Call
from graphkey._cache.job import Builder, Found, Job
from graphkey._cache.result import Outcome, Result
from graphkey._cache.shelf import Shelf
from graphkey._keys.key import Key, make_key
from graphkey._keys.memo import Sighting

if TYPE_CHECKING:
    from pathlib import Path


class Compilation:
    def __init__(
        self,
        call: Call,
        sighting: Sighting,
        backend_name: str,
        backend: Backend,
        shapes: ShapesLike | None,
        options: Any,
    ) -> None:
        self.call = call
        self.backend_name = backend_name
        self.backend = backend
        self.sighting = sighting
        source, summary = sighting.source, sighting.summary
        self.request = Request(options, checked_shapes(shapes, summary), source, summary)

    def key(self, architecture: str | None = None) -> Key:
        request, backend, summary = self.request, self.backend, self.sighting.summary
        exact = backend.needs_names(request) or summary.irregular
        return make_key(
            model=summary.model,
            file_bytes=self.sighting.content() if exact else None,
            shapes=request.shapes,
            backend=self.backend_name,
            version=backend.version(),
            options=backend.keyed_options(request.options),
            target={
                **backend.target(request.options),
                **({"architecture": architecture} if architecture else {}),
            },
            namespace=self.call.settings.namespace,
            source={
                "name": self.sighting.label,
                "structure": summary.structure,
                "computation": summary.computation,
                "metadata": hex_digest(json.dumps(summary.metadata, sort_keys=True).encode()),
            },
        )

    def job(self) -> Job:
        summary = self.sighting.summary
        if summary.format not in self.backend.formats:
            raise UsageError(
                f"{self.call.name} is in the {summary.format} format, "
                f"which the {self.backend_name} backend does not take."
            )
        try:
            self.call.key = self.key()
        except UncacheableError as error:
            raise Bypass("options", str(error), fault=error.worth_a_warning) from error
        request = self._request_with(amend=functools.partial(self.call.shelf.amend, self.call.key))
        load = functools.partial(self.backend._load_at, request)
        return Job(self.call.key, self._builders, load, self.sighting.unchanged)

    def foresee(self) -> tuple[Outcome, str]:
        try:
            key = self.job().key
            return self.call.shelf.foresee(key)
        except Bypass as bypass:
            return "bypass", str(bypass)

    def cached(self, *, load: bool) -> Result:
        """Raises Bypass."""
        job = self.job()
        found = self.call.shelf.obtain(job, load=load)
        loaded = [found.loaded]

        def load_once() -> Any:
            if loaded[0] is NOT_LOADED:
                loaded[0] = self._load_later(job, found)
            return loaded[0]

        if load:
            load_once()
        return self.call.served(found, load_once, self._run, self._save)

    def result(self, *, load: bool = False) -> Result:
        try:
            return self.cached(load=load)
        except Bypass as bypass:
            return self.uncached(bypass)

    def uncached(self, bypass: Bypass) -> Result:
        return self.call.bypassed(bypass, self._load_uncached(bypass), self._run, self._save)

    def _request_with(self, **services: Any) -> Request:
        request, sighting = self.request, self.sighting
        return Request(
            request.options, request.shapes, sighting.source, sighting.summary, **services
        )

    def _run(self, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return self.backend.run(self.request, loaded, inputs)

    def _save(self, directory: str | os.PathLike[str]) -> None:
        from graphkey._cache.handover import hand_over

        if not self.sighting.unchanged():
            raise UsageError(f"{self.call.name} has changed since it was compiled.")
        hand_over(self._job_under, self.call.settings, self.request, self.backend, directory)

    def _job_under(self, settings: Settings) -> tuple[Shelf, Job]:
        compilation = self._afresh(settings)
        return compilation.call.shelf, compilation.job()

    def _builders(self) -> Iterator[Builder]:
        def build(recipe: Recipe, folder: Path, scratch: Path) -> dict[str, Any] | None:
            return recipe(self._request_with(scratch=scratch), folder)

        return (functools.partial(build, recipe) for recipe in self.backend.recipes(self.request))

    def _load_later(self, job: Job, found: Found) -> Any:
        with contextlib.suppress(Exception):
            entry = self.call.shelf.store.check(found.entry)
            loaded = job.load(entry.artifact, entry.record.details)
            if entry.in_place():
                return loaded
        # The entry was pruned or damaged since it was found.
        return self._afresh().result(load=True).load()

    def _afresh(self, settings: Settings | None = None) -> Compilation:
        request = self.request
        call, source = Call(settings or self.call.settings, self.call.name), request._source.again()
        return Compilation(
            call,
            call.sight(source),
            self.backend_name,
            self.backend,
            request.shapes,
            request.options,
        )

    def _load_uncached(self, bypass: Bypass) -> Any:
        if bypass.loaded is not NOT_LOADED:
            return bypass.loaded
        request = self._afresh().request if bypass.kind == "source changed" else self.request
        loaded = self.backend.load_plain(request)
        if loaded is not NotImplemented:
            return loaded
        if bypass.build_error:
            raise bypass.build_error from None
        folder = private_folder()
        return self.backend.load(request, folder, self.backend.build(request, folder) or {})


def private_folder() -> Path:
    """A folder for an artifact that the cache cannot hold. It goes when the process ends."""
    import atexit
    import shutil
    import tempfile

    folder, creator = tempfile.mkdtemp(prefix="graphkey-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == creator:
            shutil.rmtree(folder, ignore_errors=True)

    return as_path(folder)
