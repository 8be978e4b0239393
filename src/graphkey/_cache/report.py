"""Tells of a start that has ended: one counter, and at most one line in the log."""

import contextlib
import functools
import json
import os
import sys
import time

from graphkey._backends.request import Request
from graphkey._base import log
from graphkey._base.errors import printable
from graphkey._base.failures import CacheFailure
from graphkey._base.settings import RUN_LOG, RUN_REPORT, RUN_VERBOSE, Settings
from graphkey._cache.key import Key
from graphkey._cache.lookup import Lookup
from graphkey._cache.outcomes import Built, Bypass, Hit, OutcomeName, Start
from graphkey._cache.snapshot import Snapshot
from graphkey._store.entries import Store


def report(
    request: Request,
    backend: str,
    snapshot: Snapshot | None,
    key: Key | None,
    outcome: Hit | Built | Bypass,
    settings: Settings,
    store: Store | None,
    lookup: Lookup | None,
    began: float,
    *,
    counted: bool = True,
) -> Start:
    """A start that is not `counted` serves another, which is the one to tell of."""
    seconds, saved, model = time.perf_counter() - began, 0.0, request.source.name
    name: OutcomeName
    if isinstance(outcome, Hit):
        name, label = "hit", str(outcome.tier)
        reason = "; ".join(filter(None, [f"found in the {outcome.tier} cache", outcome.note]))
        saved = max(0.0, outcome.entry.manifest.compile_seconds - seconds)
    elif isinstance(outcome, Built):
        name, (label, reason) = "miss", outcome.why
    else:
        name, label, reason = "bypass", outcome.failure.label, str(outcome.failure)

    if store and counted:
        store.statistics.add({f"{name} {label}": 1, "seconds_saved": round(saved, 4)})
    if isinstance(outcome, Bypass) and outcome.failure.warn:
        _warn_once(settings.dir, f"not using the cache: {reason}")
    elif lookup and lookup.warnings:
        log.warn(f"{model}: {lookup.warnings[0]}")
    elif name != "hit" and counted:
        log.info(f"{model}: {name}: {reason}")
        if os.environ.get(RUN_VERBOSE) and sys.stderr:  # the program's logging is its own affair
            sys.stderr.write(printable(f"graphkey: {model}: {name}: {reason}") + "\n")
    if files := counted and [*filter(None, map(os.environ.get, (RUN_LOG, RUN_REPORT)))]:
        record = {"model": model, "backend": backend, "outcome": name, "reason": reason, "key": key}
        tier = outcome.tier if isinstance(outcome, Hit) else None
        _append(files, record | {"tier": tier, "seconds": seconds, "seconds_saved": saved})
    verified = lookup.verified if lookup else None
    return Start(request, snapshot, key, outcome, name, reason, seconds, saved, verified)


def report_bypass(
    request: Request,
    backend: str,
    failure: CacheFailure,
    loaded: object,
    settings: Settings,
    began: float,
) -> Start:
    """For a request that did not get as far as a start, and was loaded without the cache."""
    outcome, store = Bypass(failure, loaded), Store.if_usable(settings)
    return report(request, backend, None, None, outcome, settings, store, None, began)


def _append(files: list[str], record: object) -> None:
    for path in files:
        # In one write, so that the lines of several processes do not mix.
        with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(json.dumps(record).encode() + b"\n")


@functools.lru_cache(maxsize=64)
def _warn_once(directory: str | None, message: str) -> None:
    """A program with fifty sessions should hear of a full disk once."""
    log.warn(message)
