"""A start: one model's way through the cache. docs/architecture.md walks through it."""

import functools
import time
from collections.abc import Callable
from typing import Any

from graphkey._backends.protocol import Backend
from graphkey._backends.request import Request
from graphkey._backends.shapes import check_shapes
from graphkey._base.errors import StoreError, UncacheableError, UsageError
from graphkey._base.failures import (
    SourceChanged,
    StoreUnusable,
    Unsavable,
    Unsupported,
    as_failure,
)
from graphkey._base.paths import private_folder
from graphkey._base.settings import Settings
from graphkey._cache.key import Key, key_for, tuned
from graphkey._cache.lookup import Lookup
from graphkey._cache.outcomes import NOT_LOADED, Built, Bypass, Hit, Start
from graphkey._cache.report import report
from graphkey._cache.snapshot import Snapshot, identify
from graphkey._cache.uncached import load_uncached
from graphkey._store.attempts import attempt
from graphkey._store.entries import Store


def start(
    request: Request,
    backend: Backend,
    settings: Settings,
    *,
    load: bool = False,
    snapshot: Snapshot | None = None,
    key: Key | None = None,
    plain: Callable[[], Any] | None = None,
    counted: bool = True,
) -> Start:
    """Find the compiled model, or build it, or go around the cache.

    `load` loads a hit at once. A caller that has the `snapshot` or the `key` passes it. `plain`
    is the caller's own way to start without the cache; by default the backend is asked.
    """
    began = time.perf_counter()
    store = lookup = draft = proved = None
    outcome: Hit | Built | Bypass | None
    try:
        store = Store.open(settings)
        screen = functools.partial(_screen, request, backend, settings, store) if plain else None
        hints = store.hints if settings.memo else None
        snapshot = snapshot or identify(request.source, hints, screen)
        request = about(request, snapshot, backend)
        if settings.share_packed is not None or settings.target != "native":
            request = tuned(request, backend, settings)
        key = key or key_for(request, backend, snapshot, settings.namespace)
        lookup = Lookup(request, backend, key, store, settings)
        outcome = lookup.local(load=load)
        if outcome is None:
            from graphkey._cache import admission, explain  # a hit needs none of these

            explain.check_writable(lookup)
            if not settings.remote:
                admission.admit(lookup)
            from graphkey._cache import build, proof
            from graphkey._store import locks, staging

            with locks.building(store, key, settings.lock_timeout) as another_gave_up:
                # Another process may have built it while this one waited for the lock.
                outcome = lookup.local(load=load) or lookup.remote(load=load)
                if outcome is None:
                    admission.admit(lookup)
                    if another_gave_up:
                        raise StoreUnusable("not stored", "another process just failed to store it")
                    why = explain.why_missing(lookup)
                    with attempt(store, key), staging.Staging(store) as folder:
                        draft = build.build(lookup, snapshot, folder)
                        proved = proof.prove(request, backend, draft.reloaded, draft.fresh)
                        draft = draft.for_publishing()
                        outcome = build.publish(lookup, folder, draft, proved, why)
        built = isinstance(outcome, Built)
        lookup.settle(stored=not isinstance(outcome, Hit) or outcome.tier != "local", built=built)
        if built:
            store.flush_later(outcome.entry)  # last, as it holds up other writes to the disk
    except (StoreError, UncacheableError, OSError, MemoryError) as error:
        # A traceback would keep alive what the memory ran out on.
        failure = as_failure(error.with_traceback(None) if type(error) is MemoryError else error)
        if plain is None and (snapshot is None or isinstance(failure, SourceChanged)):
            snapshot = identify(request.source.again(), None)
        request = about(request, snapshot, backend) if snapshot else request
        if draft and proved is not None:
            loaded = draft.best(backend)
        elif draft and not (plain or backend.plain_is_reference):
            loaded = draft.fresh
        else:
            loaded = plain() if plain else _plain(request, backend, snapshot, failure)
        # Only now: had the plain load failed too, the fault would be the model's or the caller's.
        if lookup:
            from graphkey._cache.admission import remember

            remember(lookup, failure)
        outcome = Bypass(failure, loaded)
    name = backend.registered_name
    return report(
        request, name, snapshot, key, outcome, settings, store, lookup, began, counted=counted
    )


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


def _screen(*arguments: Any) -> None:
    from graphkey._cache.screening import screen  # a model whose stamps are known needs none

    screen(*arguments)


def _plain(
    request: Request, backend: Backend, snapshot: Snapshot | None, failure: Exception
) -> Any:
    too_large = isinstance(failure, Unsupported) and failure.size
    if backend.plain_is_reference and (too_large or isinstance(failure, StoreUnusable)):
        # With no cache the caller would still have compiled it, so it is compiled in a private one.
        private = Settings(dir=str(private_folder()), max_size=0)
        reference = functools.partial(backend.load_plain, request)
        ended = start(
            request, backend, private, load=True, snapshot=snapshot, plain=reference, counted=False
        )
        return ended.outcome.loaded
    build_error = failure.error if isinstance(failure, Unsavable) else None
    try:
        return load_uncached(request, backend, build_error=build_error)
    except UncacheableError:
        return NOT_LOADED  # the backend has no way at all, which whoever loads it will hear
