"""Tells of a start that has ended: its counts, its event, and at most one line in the log."""

import functools
import json
import os
import sys
import time

from graphkey._backends.request import Request
from graphkey._base import log
from graphkey._base.digest import tagged
from graphkey._base.errors import printable
from graphkey._base.failures import CacheFailure
from graphkey._base.settings import RUN_LOG, RUN_RECORD, RUN_REPORT, RUN_VERBOSE, Settings
from graphkey._cache import events
from graphkey._cache.key import Key
from graphkey._cache.lookup import Lookup
from graphkey._cache.outcomes import NOT_LOADED, Built, Bypass, Hit, OutcomeName, Start
from graphkey._cache.snapshot import PieceSnapshot, Snapshot
from graphkey._store.counters import Counters
from graphkey._store.entries import Store

# The seconds that importing graphkey took, until hits have made up for them.
import_costs: list[float] = []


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
    seconds, model = time.perf_counter() - began, request.source.name
    saved = lost = 0.0
    name: OutcomeName
    if isinstance(outcome, Bypass):
        name, label, reason = "bypass", outcome.failure.label, str(outcome.failure)
    else:
        if isinstance(outcome, Hit):
            name, label = "hit", str(outcome.tier)
            reasons = [f"found in the {outcome.tier} cache", outcome.note]
        else:
            name, label, reasons = "miss", outcome.why.label, [outcome.why.text]
        reason = "; ".join(filter(None, [*reasons, request.remark]))
        manifest = outcome.entry.manifest
        # An entry of 0.2.0 knows only its compile's time, of which saving took up to half.
        plain = manifest.plain_seconds or manifest.compile_seconds / 2
        gain = plain - seconds - (manifest.load_seconds if outcome.loaded is NOT_LOADED else 0)
        lost = max(0.0, -gain)
        if name == "hit" and gain > 0 and counted:
            owed, import_costs[:] = sum(import_costs), []
            saved = max(0.0, gain - owed)
            import_costs.extend([owed - gain] if owed > gain else [])

    if store and counted:
        counts = {f"{name} {label}": 1, "seconds_saved": round(saved, 4)}
        counts["seconds_lost"] = round(lost, 4)
        store.statistics.add(counts)
        about = json.dumps([request.source.path or model, backend])
        ledger = Counters(store.counted_in, tagged("model", about=about.encode()).hex())
        ledger.add(counts | {f"about {about}": 0})
    if isinstance(outcome, Bypass) and outcome.failure.warn:
        _warn_once(settings.dir, f"not using the cache: {reason}")
    elif lookup and lookup.warnings:
        log.warn(f"{model}: {lookup.warnings[0]}")
    elif name == "miss" and request.remark:
        _warn_once(settings.dir, request.remark)
    elif name != "hit" and counted:
        log.info(f"{model}: {name}: {reason}")
        if os.environ.get(RUN_VERBOSE) and sys.stderr:  # the program's logging is its own affair
            sys.stderr.write(printable(f"graphkey: {model}: {name}: {reason}") + "\n")
    if counted:
        tier = outcome.tier if isinstance(outcome, Hit) else None
        event = events.Event(model, backend, name, reason, key and str(key), tier, seconds, saved)
        for path in filter(None, map(os.environ.get, (RUN_LOG, RUN_REPORT))):
            log.append_json(path, event._asdict())
        if os.environ.get(RUN_RECORD) and not isinstance(snapshot, PieceSnapshot):
            from graphkey._cache.recording import record

            record(request, backend, snapshot, key, settings, reason)
        if events.subscribers:
            events.publish(event)
        if "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules:
            from graphkey._cache.telemetry import trace

            trace(event, label)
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


@functools.lru_cache(maxsize=64)
def _warn_once(directory: str | None, message: str) -> None:
    """A program with fifty sessions should hear of a full disk once."""
    log.warn(message)
