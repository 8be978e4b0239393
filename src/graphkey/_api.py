"""The cache, as programs use it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

_importing_since = time.perf_counter()

from graphkey._base.errors import (
    StoreError,
    TensorError,
    UncacheableError,
    UsageError,
    unknown_name,
)
from graphkey._base.failures import Unreadable, as_failure
from graphkey._base.interruptions import interruptible
from graphkey._base.paths import as_path
from graphkey._base.settings import Settings
from graphkey._base.units import parse_seconds, parse_size
from graphkey._core.key import Key
from graphkey._core.outcome import Outcome, OutcomeName, Reason, bypass
from graphkey._core.process import ProcessCache
from graphkey._core.report import import_cost, report
from graphkey._core.start import start
from graphkey._models.backends.registry import BACKENDS, find_backend
from graphkey._models.backends.request import Request
from graphkey._models.backends.shapes import ShapesLike, check_shapes, parse_shapes, with_dims
from graphkey._models.caching.job import UnloadedJob, about
from graphkey._models.caching.key import key_for, tuned
from graphkey._models.caching.result import Result
from graphkey._models.caching.served import Served
from graphkey._models.caching.snapshot import Snapshot, identify
from graphkey._models.formats.registry import open_source
from graphkey._models.formats.source import ModelLike
from graphkey._store.directory import CacheDirectory
from graphkey._store.entries import Store

if TYPE_CHECKING:
    from pathlib import Path

    from graphkey._store.housekeeping import Removal
    from graphkey._store.listing import EntryInfo
    from graphkey._store.statistics import Stats

Options = Mapping[str, Any] | None
Dims = Mapping[str, int | str] | None
_WEIGHT_MODES = ("embedded", "separate")
_WHOLE = "not in pieces, because {}; "


class Explanation(NamedTuple):
    """What `compile` would do, and why."""

    outcome: OutcomeName
    reason: str
    key: Key | None


class Cache:
    """A compile cache. Any setting can be given by its name: `Cache(max_size="2G")`."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._settings = Settings.load(**{"dir": directory} | settings)

    @property
    def _cache(self) -> ProcessCache:
        return ProcessCache.of(self._settings)

    @property
    def directory(self) -> Path:
        with self._store() as store:
            return as_path(store.directory.named)

    @interruptible
    def compile(
        self,
        source: ModelLike,
        backend: str = "onnxruntime",
        shapes: ShapesLike | None = None,
        options: Options = None,
        *,
        incremental: bool = False,
        weights: str = "embedded",
        dims: Dims = None,
    ) -> Result:
        """Find the compiled model in the cache, or compile it and keep it there.

        `incremental` caches it in pieces. With `weights="separate"` the code takes its weights as
        parameters, and so serves every model of that architecture. `dims` fixes dimensions by
        their names, in every input that `shapes` leaves out.
        """
        began, compiler = time.perf_counter(), find_backend(backend)
        job = UnloadedJob(self._request(source, shapes, options, dims), compiler)
        in_pieces, job.cache = _in_pieces(incremental, weights), self._cache
        try:
            job.request = job.request._replace(options=compiler.parse_options(job.request.options))
            if in_pieces:
                return self._compile_in_pieces(job, incremental, weights)
            return Served(job, start(job, job.plain, self._cache)).result()
        except UncacheableError as refusal:
            job.identified(self._identify(job.request))
            outcome = bypass(as_failure(refusal), None)
        except TensorError as flaw:  # no other flaw: a recursive function can crash a runtime
            if job.request.shapes or in_pieces or "unread" not in compiler.formats:
                raise
            try:
                outcome = bypass(Unreadable(str(flaw)), compiler.load_plain(job.request))
            except Exception:
                raise flaw from None
        return Served(job, report(outcome, job.subject, self._cache, began)).result()

    @interruptible
    def explain(
        self,
        source: ModelLike,
        backend: str = "onnxruntime",
        shapes: ShapesLike | None = None,
        options: Options = None,
        *,
        incremental: bool = False,
        weights: str = "embedded",
        dims: Dims = None,
    ) -> Explanation:
        """Say whether `compile` would hit and, if not, why. Nothing is compiled or counted."""
        forecast = self._foresee(source, backend, shapes, options, incremental, weights, dims)
        return Explanation(forecast.name, forecast.reason.text, forecast.key)

    def key(
        self,
        source: ModelLike,
        backend: str = "onnxruntime",
        shapes: ShapesLike | None = None,
        options: Options = None,
        *,
        architecture: str | None = None,
        dims: Dims = None,
    ) -> Key:
        """The key that `compile` would use, without compiling.

        `backend` may also name a compiler that graphkey does not know, for `get_or_build`. Then
        `architecture` and `options` must hold all else that its artifacts depend on.
        """
        from graphkey._models.caching.external import ExternalCompiler

        compiler = find_backend(backend) if backend in BACKENDS else ExternalCompiler(backend)
        request = self._request(source, shapes, options, dims)
        snapshot = self._identify(request)
        check_shapes(request.shapes, snapshot.summary)
        parsed = compiler.parse_options(request.options)
        request = request._replace(options=parsed, summary=snapshot.summary)
        request, _ = tuned(request, compiler, self._settings)
        key = key_for(request, compiler, snapshot, self._settings.namespace)
        return key.extended({"target architecture": architecture}) if architecture else key

    @interruptible
    def get_or_build(self, key: Key, build: Callable[[Path], object]) -> Result:
        """The result's `path` is the folder kept under `key`. A miss calls `build(folder)`."""
        from graphkey._models.caching.external import get_or_build

        return get_or_build(self._cache, key, build)

    def entries(self, program: str | None = None) -> list[EntryInfo]:
        """Every entry, or those that a program has used, the most recently used first."""
        from graphkey._models.caching.selection import entries_of

        with self._store() as store:
            return entries_of(store, program)

    def stats(self, program: str | None = None) -> Stats:
        from graphkey._store.statistics import stats

        with self._store() as store:
            return stats(store, self._settings.max_size, program)

    def prune(
        self,
        max_size: int | str | None = None,
        max_age: float | str | None = None,
        *,
        dry_run: bool = False,
        remote: bool = False,
    ) -> Removal:
        """Remove entries unused for `max_age`, then the least recently used down to `max_size`.

        `max_size` defaults to the cache's limit. With `remote`, it is the remote that is pruned,
        of what was uploaded more than `max_age` ago.
        """
        from graphkey._store import housekeeping

        size = (self._settings.max_size or None) if max_size is None else parse_size(max_size)
        age = None if max_age is None else parse_seconds(max_age)
        if remote:
            return self._prune_remote(age if max_size is None else None, dry_run=dry_run)
        with self._store(writing=not dry_run) as store:
            return housekeeping.prune(store, size, age, dry_run=dry_run)

    def remove(
        self, *targets: ModelLike, program: str | None = None, dry_run: bool = False
    ) -> Removal:
        """Remove entries: one by the start of its key, or all of a model or of a listed name.

        With a `program`, remove those that no other program has used.
        """
        from graphkey._models.caching.selection import select
        from graphkey._store import housekeeping

        with self._store(writing=not dry_run) as store:
            keys = {entry.key for entry in select(store, targets)}
            if program is None:
                return housekeeping.remove(store, keys, dry_run=dry_run)
            return housekeeping.remove_program(
                store, program, keys if targets else None, dry_run=dry_run
            )

    def push(self, program: str | None = None) -> list[EntryInfo]:
        """Upload what the remote lacks of all entries, or of a program's. Returns those."""
        from graphkey._remote.sending import push

        entries = {info.key: info for info in self.entries(program) if not info.problem}
        with self._store() as store:
            sent = push(self._settings, store, list(entries))
        return [entries[key] for key in sent if key in entries]

    def verify(self, *, dry_run: bool = False) -> list[EntryInfo]:
        """Check every byte of every entry. The damaged ones have a `problem`, and are removed."""
        from graphkey._store import housekeeping

        with self._store() as store:
            return housekeeping.check_all(store, dry_run=dry_run)

    def clear(self) -> Removal:
        """Remove every entry, hint and counter."""
        from graphkey._store import housekeeping

        with self._store(writing=True) as store:
            return housekeeping.clear(store)

    def export_bundle(
        self,
        path: str | os.PathLike[str],
        models: Iterable[ModelLike] | None = None,
        *,
        program: str | None = None,
    ) -> list[EntryInfo]:
        """Write all entries of the given models or program, or else every entry, to one file."""
        from graphkey._models.caching.selection import keys_of_model
        from graphkey._remote.bundle import export_bundle
        from graphkey._remote.signatures import Trust
        from graphkey._store.index import with_indexes

        models = [models] if isinstance(models, str | bytes | os.PathLike) else models
        sound = [info for info in self.entries(program) if not info.problem]
        with self._store() as store:
            keys = {info.key for info in sound}
            if models is not None:
                keys = set[str]().union(*(keys_of_model(store, sound, each) for each in models))
            chosen = [info for info in sound if info.key in keys]
            export_bundle(
                store,
                with_indexes(store, [info.key for info in chosen]),
                Trust(self._settings),
                path,
            )
        return chosen

    def import_bundle(
        self, path: str | os.PathLike[str], *, program: str | None = None
    ) -> list[EntryInfo]:
        """Add all of a bundle's entries, as `program`'s, or none if any fails a check."""
        from graphkey._remote.bundle import import_bundle
        from graphkey._remote.signatures import Trust
        from graphkey._store.programs import ProgramList
        from graphkey._store.tidying import tidy

        trust = Trust(self._settings)
        trust.require_configured("a bundle")
        with self._store(writing=True) as store:
            keys = set(import_bundle(store, trust, path, self._settings.max_size))
            for key in keys if program else ():
                ProgramList(store.directory, program or "").add(key)
            tidy(store, self._settings.max_size)
        return [info for info in self.entries() if info.key in keys]

    def _foresee(
        self,
        source: ModelLike,
        backend: str,
        shapes: ShapesLike | None,
        options: Options,
        incremental: bool,
        weights: str,
        dims: Dims = None,
    ) -> Outcome[None]:
        from graphkey._core.explaining import foresee
        from graphkey._models.pieces.incremental import InPieces, KeepWhole, Mode

        compiler, request = find_backend(backend), self._request(source, shapes, options, dims)
        snapshot, prefix = self._identify(request), ""
        request = about(request, snapshot, compiler)
        try:
            request = request._replace(options=compiler.parse_options(request.options))
            if _in_pieces(incremental, weights):
                mode = Mode(incremental, weights == "separate")
                return InPieces(request, compiler, snapshot, self._cache, mode).foresee()
        except UncacheableError as refusal:
            return bypass(as_failure(refusal), None)
        except KeepWhole as why:
            prefix = _WHOLE.format(why)
        forecast = foresee(UnloadedJob(request, compiler, snapshot), self._cache)
        return forecast._replace(
            reason=Reason(forecast.reason.label, prefix + forecast.reason.text)
        )

    def _job(
        self,
        source: ModelLike,
        backend: str,
        shapes: ShapesLike | None,
        options: Options,
        dims: Dims = None,
    ) -> UnloadedJob:
        """With its model identified and its options parsed."""
        compiler, request = find_backend(backend), self._request(source, shapes, options, dims)
        job = UnloadedJob(
            request._replace(options=compiler.parse_options(request.options)), compiler
        )
        job.identified(self._identify(request))
        return job

    def _request(
        self, source: ModelLike, shapes: ShapesLike | None, options: Options, dims: Dims
    ) -> Request:
        if options is not None and not isinstance(options, Mapping):
            raise UsageError(f"options maps names to values; it is not a {type(options).__name__}.")
        request = Request(open_source(source), dict(options or {}), parse_shapes(shapes))
        if dims:
            summary = self._identify(request).summary
            request = request._replace(shapes=with_dims(request.shapes, dims, summary))
        return request

    def _prune_remote(self, max_age: float | None, *, dry_run: bool) -> Removal:
        from graphkey._remote.pruning import prune
        from graphkey._remote.tier import Remote

        if max_age is None or not self._settings.remote:
            raise UsageError("pruning a remote takes GRAPHKEY_REMOTE and an age, and no size.")
        with self._store() as store, Remote(self._settings, store) as remote:
            objects = remote.prunable(dry_run=dry_run)
            try:
                return prune(objects, store.clock(), max_age, dry_run=dry_run)
            except StoreError as error:
                raise StoreError(f"the remote {remote.name} cannot be pruned: {error}.") from None

    def _identify(self, request: Request) -> Snapshot:
        store = Store.if_usable(self._settings) if self._settings.memo else None
        return identify(request.source, store.hints if store else None)

    def _compile_in_pieces(self, job: UnloadedJob, incremental: bool, weights: str) -> Result:
        from graphkey._models.pieces.incremental import InPieces, KeepWhole, Mode

        snapshot = job.identified(self._identify(job.request))
        try:
            mode = Mode(incremental, weights == "separate")
            return InPieces(job.request, job.backend, snapshot, self._cache, mode).compile()
        except KeepWhole as why:
            result = Served(job, start(job, job.plain, self._cache)).result()
            result.reason = _WHOLE.format(why) + result.reason
            result.verified = result.verified if why.verified is None else why.verified
        result.pieces_built = int(result.outcome != "hit")
        result.pieces_reused = 1 - result.pieces_built
        return result

    @contextlib.contextmanager
    def _store(self, *, writing: bool = False) -> Iterator[Store]:
        try:
            directory = CacheDirectory.named_by(self._settings)
            if writing and not directory.writable():
                raise StoreError(f"the cache in {directory.named} is read-only.")
            yield Store(directory)
        except OSError as error:
            raise StoreError(f"the cache folder cannot be used: {error}") from error


def _in_pieces(incremental: bool, weights: str) -> bool:
    if weights not in _WEIGHT_MODES:
        raise unknown_name("weights mode", weights, _WEIGHT_MODES)
    return incremental or weights == "separate"


import_cost.unpaid_seconds += time.perf_counter() - _importing_since
