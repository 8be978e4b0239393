"""Tells of a start that has ended: its counts, its event, and at most one line in the log."""

import contextlib
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from graphkey._base import log
from graphkey._base.digest import tagged
from graphkey._base.errors import printable
from graphkey._base.settings import RUN_LOG, RUN_RECORD, RUN_REPORT, RUN_VERBOSE
from graphkey._core import events, tally
from graphkey._core.job import AnyJob, IndexedJob, Subject
from graphkey._core.outcome import Outcome
from graphkey._core.process import ProcessCache
from graphkey._core.recording import record
from graphkey._store.counters import Counters
from graphkey._store.entries import Store

T = TypeVar("T")
# Models may come from temporary files, each with a new name.
MOST_MODELS = 200
# A daemon that has changed its root or its user may no longer be able to read Python's own files.
_if_importable = contextlib.suppress(ImportError)


Inner = tuple[Outcome[Any], Subject]


class _ImportCost:
    """What importing graphkey took, until hits have made up for it."""

    unpaid_seconds = 0.0

    def left_of(self, gain: float) -> float:
        repaid = min(gain, self.unpaid_seconds)
        self.unpaid_seconds -= repaid
        return gain - repaid


class _Thread(threading.local):
    inner: list[Inner] | None = None


_thread = _Thread()
import_cost = _ImportCost()


@contextlib.contextmanager
def enclosing(inner: list[Inner]) -> Iterator[None]:
    """A start inside another has no event of its own. It is added to `inner`, for the outer's."""
    before, _thread.inner = _thread.inner, inner
    try:
        yield
    finally:
        _thread.inner = before


def seconds_inside() -> float:
    """What the starts inside the one that is under way have taken so far."""
    return sum(outcome.seconds for outcome, _ in _thread.inner or ())


def report(
    outcome: Outcome[T],
    subject: Subject,
    cache: ProcessCache,
    began: float,
    job: AnyJob[T] | None = None,
    inner: Sequence[Outcome[Any]] = (),
) -> Outcome[T]:
    """Returns the outcome with its times."""
    seconds = time.perf_counter() - began
    saved, lost = 0.0, 0.0
    # A runtime finds in its own cache what the process has had before, even if it began cold.
    if outcome.entry and outcome.entry.digest not in cache.started:
        saved, lost = _saved_and_lost(outcome, seconds - sum(each.seconds for each in inner))
        cache.started.update([outcome.entry.digest] if isinstance(job, IndexedJob) else [])
    if job and job.caveat and outcome.entry:
        text = f"{outcome.reason.text}; {job.caveat}"
        outcome = outcome._replace(reason=outcome.reason._replace(text=text))
    outcome = outcome._replace(
        seconds=seconds,
        seconds_saved=saved + sum(each.seconds_saved for each in inner),
        seconds_lost=lost + sum(each.seconds_lost for each in inner),
    )
    if outcome.name == "miss" and job and job.caveat and not outcome.warning:
        with _if_importable:
            _warn_once(cache.settings.dir, job.caveat)
    if outcome.name == "hit" and not isinstance(job, IndexedJob):  # its time covers theirs
        outcome = outcome._replace(seconds_saved=max(saved, outcome.seconds_saved - saved))
    if is_recording() and not (inner and outcome.name == "bypass"):  # those are recorded
        with _if_importable:
            record(outcome, subject, job)
    if told := job.summed_up(outcome, inner) if job else outcome:
        announce(told, subject, cache)
    return outcome


def tell_of_a_trace(name: str, reason: str, cache: ProcessCache) -> None:
    """For `graphkey run --direct`, of a function that direct mode did not spare its trace."""
    _tell_the_launcher({"outcome": "traced", "model": name, "reason": reason}, cache)


def tell_of_a_failed_compile(name: str, why_missed: str, cache: ProcessCache) -> None:
    """It has no event. But it may have failed for lack of a compiler, which a hit does not need."""
    if _thread.inner is None:
        _tell_the_launcher({"outcome": "failed", "model": name, "reason": why_missed}, cache)


def _tell_the_launcher(line: dict[str, Any], cache: ProcessCache) -> None:
    """And `graphkey explain`, which may be asked later."""
    if store := cache.usable_store:
        cache.run_log.add(store.counted_in, {n: line[n] for n in ("outcome", "model", "reason")})
    for path in log.listed_in(RUN_LOG):
        log.append_json(path, line)
    tally.tell(line)


def is_recording() -> bool:
    return bool(os.environ.get(RUN_RECORD))


def retract(hit: Outcome[Any], subject: Subject, cache: ProcessCache) -> None:
    """Takes a hit out of the counts, when its entry turns out to be of no use after all."""
    if store := cache.usable_store:
        counts = {f"hit {hit.reason.label}": -1, "seconds_saved": -round(hit.seconds_saved, 4)}
        _count(store, subject, cache.program, counts)


def announce(outcome: Outcome[Any], subject: Subject, cache: ProcessCache) -> None:
    if _thread.inner is not None:
        _thread.inner.append((outcome._replace(value=None), subject))
        return
    counts = {
        f"{outcome.name} {outcome.reason.label}": 1,
        "seconds_saved": round(outcome.seconds_saved, 4),
        "seconds_lost": round(outcome.seconds_lost, 4),
    }
    with _if_importable:
        if store := cache.usable_store:
            _count(store, subject, cache.program, counts)
    with _if_importable:
        _log(outcome, subject.name, cache)
    key = outcome.key and str(outcome.key)
    event = events.Event(
        subject.name, subject.backend, outcome.name, outcome.reason.text, key,
        outcome.tier, outcome.seconds, outcome.seconds_saved, subject.direct, cache.program,
    )  # fmt: skip
    with _if_importable:
        _tell(event, outcome.reason.label, cache)


def _saved_and_lost(outcome: Outcome[Any], seconds: float) -> tuple[float, float]:
    gain = _gain(outcome, seconds)
    if gain <= 0:
        return 0.0, -gain
    if outcome.name != "hit":
        return 0.0, 0.0
    return import_cost.left_of(gain), 0.0


def _gain(outcome: Outcome[Any], seconds: float) -> float:
    """Against a start with no cache. It is negative if this one took longer."""
    assert outcome.entry
    manifest = outcome.entry.manifest
    # An entry of 0.2.0 knows only its compile's time, of which saving took up to half.
    plain_seconds = manifest.plain_seconds or manifest.compile_seconds / 2
    load_to_come = manifest.load_seconds if outcome.value is None else 0
    return plain_seconds - seconds - load_to_come


def _count(store: Store, subject: Subject, program: str, counts: dict[str, float]) -> None:
    store.statistics.add(counts)
    for about in ([subject.path or subject.name, subject.backend, program], ["", "", program]):
        name, line = _ledger(*about)
        if not (ledger := Counters(store.counted_in, name)).exists():
            store.counted_in.keep_newest("ledgers", MOST_MODELS)
        ledger.add(counts | {line: 0})


@functools.lru_cache(maxsize=MOST_MODELS)
def _ledger(model: str, backend: str, program: str) -> tuple[str, str]:
    """Its name, and the line in it that says whose it is. A program's totals have no model."""
    about = json.dumps([model, backend, program])
    return tagged("model", about=about.encode()).hex(), f"about {about}"


def _log(outcome: Outcome[Any], name: str, cache: ProcessCache) -> None:
    if outcome.failure and outcome.failure.warn:
        _warn_once(cache.settings.dir, f"not using the cache: {outcome.reason.text}")
    elif outcome.warning:
        log.warn(f"{name}: {outcome.warning}")
    elif outcome.name != "hit":
        log.info(line := f"{name}: {outcome.name}: {outcome.reason.text}")
        if os.environ.get(RUN_VERBOSE) and sys.stderr:  # the program's logging is its own affair
            sys.stderr.write(printable(f"graphkey: {line}") + "\n")


def _tell(event: events.Event, cause: str, cache: ProcessCache) -> None:
    _tell_the_launcher(event._asdict() | {"cause": cause}, cache)
    for path in log.listed_in(RUN_REPORT):
        log.append_json(path, event._asdict())
    events.publish(event)
    if "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules:
        from graphkey._core.telemetry import trace

        trace(event, cause)


@functools.lru_cache(maxsize=64)
def _warn_once(directory: str | None, message: str) -> None:
    """A program with fifty sessions should hear of a full disk once."""
    log.warn(message)
