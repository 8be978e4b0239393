"""The cache, as programs use it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from graphkey._backends.protocol import Backend
from graphkey._backends.registry import find_backend, is_backend
from graphkey._backends.request import ShapesLike
from graphkey._base.errors import StoreError, TensorError, UsageError, unknown_name
from graphkey._base.paths import as_path
from graphkey._base.settings import Settings
from graphkey._base.units import parse_seconds, parse_size
from graphkey._cache.bypass import Bypass
from graphkey._cache.call import Call
from graphkey._cache.compilation import Compilation
from graphkey._cache.result import Outcome, Result
from graphkey._frontends.source import ModelLike, Source
from graphkey._keys.key import Key
from graphkey._store.home import Home
from graphkey._store.local import Store

if TYPE_CHECKING:
    from pathlib import Path

    from graphkey._store.housekeeping import EntryInfo, Removal, Stats

Options = Mapping[str, Any] | None
_WEIGHT_MODES = ("embedded", "separate")


class Explanation(NamedTuple):
    """What `compile` would do, and why."""

    outcome: Outcome
    reason: str
    key: Key | None


class Cache:
    """A compile cache. Any setting can be given by its name: `Cache(max_size="2G")`."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._settings = Settings.load(**{"dir": directory} | settings)

    @property
    def directory(self) -> Path:
        with self._store() as store:
            return as_path(store.home.directory)

    def compile(
        self,
        source: ModelLike,
        backend: str = "onnxruntime",
        shapes: ShapesLike | None = None,
        options: Options = None,
        *,
        incremental: bool = False,
        weights: str = "embedded",
    ) -> Result:
        """Find the compiled model in the cache, or compile it and keep it there.

        `incremental` caches it in pieces. With `weights="separate"` the code takes its weights as
        parameters, and so serves every model of that architecture.
        """
        opened, in_pieces = Source(source), _in_pieces(incremental, weights)
        try:
            compilation = self._compilation(opened, backend, shapes, options)
        except TensorError as error:  # no other flaw: a recursive function can crash a runtime
            as_it_is = not (shapes or in_pieces)
            if as_it_is and (result := self._unreadable(opened, backend, options, error)):
                return result
            raise
        if not in_pieces:
            return compilation.result()
        from graphkey._cache.incremental import compile_in_pieces

        return compile_in_pieces(compilation, cut=incremental, separate=weights == "separate")

    def explain(
        self,
        source: ModelLike,
        backend: str = "onnxruntime",
        shapes: ShapesLike | None = None,
        options: Options = None,
        *,
        incremental: bool = False,
        weights: str = "embedded",
    ) -> Explanation:
        """Say whether `compile` would hit and, if not, why. Nothing is compiled or counted."""
        compilation = self._compilation(Source(source), backend, shapes, options)
        if not _in_pieces(incremental, weights):
            return Explanation(*compilation.foresee(), compilation.call.key)
        from graphkey._cache.incremental import foresee_pieces

        return Explanation(
            *foresee_pieces(compilation, cut=incremental, separate=weights == "separate"), None
        )

    def key(
        self,
        source: ModelLike,
        backend: str = "onnxruntime",
        shapes: ShapesLike | None = None,
        options: Options = None,
        *,
        architecture: str | None = None,
    ) -> Key:
        """The key that `compile` would use, without compiling.

        `backend` may also name a compiler that graphkey does not know, for `get_or_build`. Then
        `architecture` and `options` must hold all else that its artifacts depend on.
        """
        from graphkey._cache.foreign import ForeignCompiler

        compiler = find_backend(backend) if is_backend(backend) else ForeignCompiler()
        return self._compilation(Source(source), backend, shapes, options, compiler).key(
            architecture
        )

    def get_or_build(self, key: Key, build: Callable[[Path], object]) -> Result:
        """The result's `path` is the folder kept under `key`. A miss calls `build(folder)`."""
        from graphkey._cache.foreign import get_or_build

        return get_or_build(self._settings, key, build)

    def entries(self) -> list[EntryInfo]:
        """Every entry, the most recently used first."""
        from graphkey._store import housekeeping

        with self._store() as store:
            return housekeeping.list_entries(store)

    def stats(self) -> Stats:
        from graphkey._store import housekeeping

        with self._store() as store:
            return housekeeping.stats(store, self._settings.max_size)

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

    def verify(self, *, dry_run: bool = False) -> list[EntryInfo]:
        """Check every byte of every entry. The damaged ones have a `problem`, and are removed."""
        from graphkey._store import housekeeping

        with self._store() as store:
            return housekeeping.verify(store, dry_run=dry_run)

    def clear(self) -> Removal:
        """Remove every entry, note and counter."""
        from graphkey._store import housekeeping

        with self._store(writing=True) as store:
            return housekeeping.clear(store)

    def export_bundle(
        self, path: str | os.PathLike[str], models: Iterable[ModelLike] | None = None
    ) -> list[EntryInfo]:
        """Write all entries of the given models, or else every entry, to one file."""
        from graphkey._sharing.bundle import export_bundle, keys_of_models
        from graphkey._sharing.trust import Trust

        models = [models] if isinstance(models, str | bytes | os.PathLike) else models
        sound = [info for info in self.entries() if not info.problem]
        with self._store() as store:
            keys = {info.key for info in sound}
            if models is not None:
                keys = keys_of_models(store, keys, models)
            chosen = [info for info in sound if info.key in keys]
            export_bundle(store, [info.key for info in chosen], Trust(self._settings), path)
        return chosen

    def import_bundle(self, path: str | os.PathLike[str]) -> list[EntryInfo]:
        """Add a bundle's entries: all of them, or none if any fails a check."""
        from graphkey._sharing.bundle import import_bundle
        from graphkey._sharing.trust import Trust

        trust = Trust(self._settings)
        trust.require_configured("a bundle")
        with self._store(writing=True) as store:
            keys = set(import_bundle(store, trust, path, self._settings.max_size))
            store.tidy(self._settings.max_size)
        return [info for info in self.entries() if info.key in keys]

    def _prune_remote(self, max_age: float | None, *, dry_run: bool) -> Removal:
        from graphkey._sharing.remote import Remote

        if max_age is None or not self._settings.remote:
            raise UsageError("pruning a remote takes GRAPHKEY_REMOTE and an age, and no size.")
        with self._store() as store:
            remote = Remote(self._settings, store)
            try:
                return remote.prune(max_age, dry_run=dry_run)
            except StoreError as error:
                raise StoreError(f"the remote {remote.name} cannot be pruned: {error}.") from None

    def _compilation(
        self,
        source: Source,
        backend_name: str,
        shapes: ShapesLike | None,
        options: Options,
        backend: Backend | None = None,
    ) -> Compilation:
        backend = backend or find_backend(backend_name)
        call, parsed = Call(self._settings, source.name), _parsed(backend, options)
        return Compilation(call, call.sight(source), backend_name, backend, shapes, parsed)

    def _unreadable(
        self, source: Source, backend_name: str, options: Options, error: TensorError
    ) -> Result | None:
        backend, call = find_backend(backend_name), Call(self._settings, source.name)
        plain = backend._load_unreadable(source, _parsed(backend, options))
        return call.bypassed(Bypass("unreadable", str(error)), *plain) if plain else None

    @contextlib.contextmanager
    def _store(self, *, writing: bool = False) -> Iterator[Store]:
        try:
            home = Home.open(self._settings)
            if writing and not home.writable():
                raise StoreError(f"the cache in {home.directory} is read-only.")
            yield Store(home)
        except OSError as error:
            raise StoreError(f"the cache folder cannot be used: {error}") from error


def _parsed(backend: Backend, options: Options) -> Any:
    if options is not None and not isinstance(options, Mapping):
        raise UsageError(f"options maps names to values; it is not a {type(options).__name__}.")
    return backend.parse_options(options or {})


def _in_pieces(incremental: bool, weights: str) -> bool:
    if weights not in _WEIGHT_MODES:
        raise unknown_name("weights mode", weights, _WEIGHT_MODES)
    return incremental or weights == "separate"
