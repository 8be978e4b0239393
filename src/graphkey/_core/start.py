"""A start: one job's way through the cache. docs/architecture.md walks through it."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from graphkey._base.errors import GraphkeyError, StoreError, UncacheableError
from graphkey._base.failures import (
    READ_ONLY,
    CacheFailure,
    OwnError,
    Unreadable,
    as_failure,
    as_hook_failure,
)
from graphkey._base.interruptions import interruptible
from graphkey._base.settings import Settings
from graphkey._core.finding import Lookup, find
from graphkey._core.job import AnyJob, Subject
from graphkey._core.outcome import Outcome, bypass
from graphkey._core.process import ProcessCache
from graphkey._core.report import Inner, announce, enclosing, report, tell_of_a_failed_compile
from graphkey._core.running import Elsewhere
from graphkey._identity.ran import paused

T = TypeVar("T")
Plain = Callable[[CacheFailure], T]


@interruptible
def obtain(job: AnyJob[T], plain: Plain[T], cache: ProcessCache) -> Outcome[T]:
    """Find the job's entry, or fill it, or go around the cache by `plain`. Nobody is told."""
    job.cache, lookup = cache, None
    try:
        lookup = Lookup(job, cache)
        return lookup.settled(_found_or_filled(lookup))
    except (StoreError, UncacheableError, OSError, MemoryError) as error:
        # A traceback would keep alive what the memory ran out on.
        failure = as_failure(error.with_traceback(None) if type(error) is MemoryError else error)
    if lookup is None:
        return bypass(failure, plain(failure))
    from graphkey._core.admission import remember

    value = plain(failure) if lookup.salvaged is None else lookup.salvaged
    remember(lookup, failure)  # only now: had `plain` failed too, the fault would be the caller's
    return lookup.noted(bypass(failure, value))


@interruptible
def start(job: AnyJob[T], plain: Plain[T], cache: ProcessCache) -> Outcome[T]:
    began = time.perf_counter()
    outcome = obtain(job, plain, cache)
    return report(outcome, job.subject, cache, began, job)


@interruptible
def look_up(job: AnyJob[T], cache: ProcessCache) -> Outcome[T] | None:
    """As `start`, for an entry that is wanted only if it is there: here, or in the remote."""
    began, job.cache = time.perf_counter(), cache
    found = find(lookup := Lookup(job, cache))
    if not found and cache.settings.remote and lookup.store.directory.writable():
        from graphkey._core.filling import fetch

        found = fetch(lookup)
    return found and report(lookup.settled(found), job.subject, cache, began, job)


@interruptible
def intercept(
    job: Callable[[], AnyJob[T]],
    plain: Callable[[], T],
    subject: Subject,
    ended: Callable[[Outcome[T]], object] | None = None,
) -> T:
    """Every hook's policy: try the cache, fall back to the runtime's own call, and report once.

    Only what `plain` raises, or an `OwnError` carries, ever reaches the program.
    """

    def own_call(failure: CacheFailure) -> T:
        try:
            return plain()
        except Exception as error:
            if isinstance(failure, Unreadable):  # runtimes seldom say what such a file is
                error.add_note(f"graphkey: {failure}")
            carried = OwnError(error)
            carried.why_missed = str(failure) if failure.label == READ_ONLY else ""
            raise carried from None

    began, cache, made = time.perf_counter(), ProcessCache.of(Settings(disable=True)), None
    failure: CacheFailure | None = None
    inner: list[Inner] = []
    try:
        with enclosing(inner), paused():
            try:
                cache = ProcessCache.of(Settings.load())
                cache.check_enabled()
                made = job()
                outcome = obtain(made, own_call, cache)
            except Exception as error:  # even a bug of ours must not stand in the program's way
                failure = as_hook_failure(error)
            outcome = bypass(failure, own_call(failure)) if failure else outcome
    except OwnError as carried:
        own = carried.error
        for each in inner:  # the outer start has no event for them to belong to
            announce(*each, cache)
        if made and carried.why_missed and made.is_a_failure(own):
            tell_of_a_failed_compile(made.subject.name, carried.why_missed, cache)
    else:
        whose, within = made.subject if made else subject, [each for each, _ in inner]
        outcome = report(outcome, whose, cache, began, made, within)
        if ended:
            ended(outcome)
        return outcome.value
    try:
        raise own  # outside any handler, so that it has no context of ours
    finally:
        del own


@interruptible
def report_failure(error: Exception, value: T, subject: Subject, began: float) -> Outcome[T]:
    """For a caller that met an error outside any start, and went on without the cache."""
    cache = ProcessCache.of(Settings(disable=True))
    with contextlib.suppress(GraphkeyError, ImportError):
        cache = ProcessCache.of(Settings.load())
    return report(bypass(as_hook_failure(error), value), subject, cache, began)


def _found_or_filled(lookup: Lookup[T]) -> Outcome[T]:
    while True:
        try:
            return find(lookup) or _fill(lookup)
        except Elsewhere as elsewhere:
            lookup.go_on(elsewhere)


def _fill(lookup: Lookup[T]) -> Outcome[T]:
    from graphkey._core.filling import fill  # a hit needs none of it

    return fill(lookup)
