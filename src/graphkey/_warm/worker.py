"""The process that does one task: of a warm-up, or one that a program has left for later."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from graphkey._api import Cache
from graphkey._base import program
from graphkey._base.digest import hex_digest
from graphkey._base.errors import StoreError, UsageError, one_line
from graphkey._base.failures import Pointless
from graphkey._base.hardware import cpu
from graphkey._base.settings import Settings
from graphkey._base.threads import started
from graphkey._core.differences import differences
from graphkey._core.explaining import foresee
from graphkey._core.jit import find_jit
from graphkey._core.outcome import Outcome, Reason
from graphkey._core.start import start
from graphkey._models.backends.registry import find_backend
from graphkey._models.pieces.keys import entry_keys
from graphkey._remote.tier import Remote
from graphkey._store.entries import Entry, Store

Report = dict[str, Any]


class _Work:
    """A task of either kind: a model for a backend, or what a program's compiler wrote down."""

    def __init__(self, task: dict[str, Any], chosen: dict[str, Any]) -> None:
        # Uploads are made by the caller, where a failure can be reported.
        chosen = {**chosen, "remote_read_only": True, "build": "now"}
        self._task, self.cache = task, Cache(**chosen)
        self._arguments = (task["path"], task["backend"], task["shapes"], task["options"])
        self._modes = {name: task[name] for name in ("incremental", "weights", "dims")}

    def foresee(self) -> Outcome[Any]:
        if not self._task["recorded"]:
            return self.cache._foresee(*self._arguments, **self._modes)
        return self._replay(lambda job: foresee(job, self.cache._cache))

    def compile(self) -> Outcome[Any]:
        if self._task["recorded"]:
            return self._replay(lambda job: start(job, lambda _: None, self.cache._cache))
        result = self.cache.compile(*self._arguments, **self._modes)
        failure = self.foresee().failure if result.outcome == "bypass" else None
        return Outcome(result.outcome, None, Reason("", result.reason), result.key, None, failure)

    def _replay(self, act: Any) -> Outcome[Any]:
        return find_jit(self._task["backend"]).replay(Path(self._task["path"]), act)


def _describe(job: dict[str, Any]) -> Report:
    if job["recorded"]:
        known = [[*find_jit(job["backend"]).devices()], target := cpu()]
    else:
        backend = find_backend(job["backend"])
        known = [
            backend.version(),
            target := dict(backend.target(backend.parse_options(job["options"]))),
        ]
    label = hex_digest(json.dumps(known, sort_keys=True).encode())[:8]
    return {
        "status": "described",
        "detail": f"{target.get('gpu') or target.get('cpu', '')} #{label}".strip(),
    }


def _warm(job: dict[str, Any]) -> Report:
    chosen = job["settings"] | job["task"]["settings"]
    work, settings = _Work(job["task"], chosen), Settings.load(**chosen)
    store = Store.open(settings) if settings.remote else None
    remote = Remote(settings, store, own=True).require_trust() if store else None
    if job.get("check"):
        return _check(work.foresee(), remote)
    if "order" in job and (refusal := _why_not_as_ordered(work, job)):
        return refusal
    if remote and job.get("for_others"):
        if not remote.takes_uploads:
            raise UsageError(f"this worker cannot publish to {remote.name}. Give it a signing key.")
        if (forecast := work.foresee()).tier == "remote":  # no need to download it
            return {"status": "cached", "detail": forecast.reason.text}
    outcome, uploaded = work.compile(), False
    if outcome.name == "bypass" or outcome.key is None:
        return _of_a_bypass(outcome)
    if store and remote and remote.takes_uploads:
        try:
            lacking = list(filter(remote.lacks, entry_keys(outcome.key)))
            # What came here unsigned cannot be signed, so it is built anew.
            if doubtful := [k for k in lacking if not remote.would_be_trusted(_entry(store, k))]:
                for digest in doubtful:
                    store.remove(digest, "unsigned")
                outcome = work.compile()
            lacking = entry_keys(outcome.key) if settings.refresh and outcome.key else lacking
            if uploaded := bool(lacking):
                remote.upload(
                    [_entry(store, key) for key in (*lacking, *work.cache._cache.indexes)]
                )
        except StoreError as error:
            return {"status": "failed", "detail": f"not uploaded to {remote.name}: {error}"}
    status = "cached" if outcome.name == "hit" else "built"
    detail = f"{outcome.reason.text}; uploaded" if uploaded else outcome.reason.text
    return {"status": status, "detail": detail}


def _check(forecast: Outcome[Any], remote: Remote | None) -> Report:
    if forecast.tier == "local" and remote and remote.lacks(forecast.key or ""):
        return {"status": "missing", "detail": f"it is here, but not whole in {remote.name}"}
    status = {"hit": "cached", "miss": "missing"}.get(forecast.name)
    return {"status": status, "detail": forecast.reason.text} if status else _of_a_bypass(forecast)


def _why_not_as_ordered(work: _Work, job: dict[str, Any]) -> Report | None:
    """A model whose file has changed since then is of no use to anybody."""
    program.acting_for.append(job["order"]["identity"])
    if job["task"]["recorded"]:
        return None
    gone = {"status": "skipped", "detail": "the model has changed"}
    if not os.path.exists(job["task"]["path"]):
        return gone
    wanted, key = job["order"]["components"], work.foresee().key
    if key is None or key == job["key"]:
        return None
    if any(key.components.get(name) != wanted.get(name) for name in ("model", "bytes", "sharing")):
        return gone
    how = "; ".join(reason.text for reason in differences(wanted, key.components))
    return {"status": "failed", "detail": f"another process does not get the same key: {how}"}


def _of_a_bypass(outcome: Outcome[Any]) -> Report:
    status = "skipped" if isinstance(outcome.failure, Pointless) else "failed"
    return {"status": status, "detail": outcome.reason.text}


def _entry(store: Store, digest: str) -> Entry:
    if (entry := store.find(digest)) is None:
        raise StoreError("the entry was evicted before it could be uploaded")
    return entry


def _die_with_the_builder() -> None:
    """Or else one that is killed would leave a compile running that no lock counts."""
    builder = os.getppid()

    def watch() -> None:
        while os.getppid() == builder:
            time.sleep(0.2)
        with contextlib.suppress(OSError, AttributeError):
            os.killpg(builder, 9)  # with the compiler's own processes
        os._exit(1)

    started(watch, "graphkey-watch")


def _main() -> None:
    job = json.load(sys.stdin)
    if "order" in job:
        _die_with_the_builder()
    try:
        report = _warm(job) if "task" in job else _describe(job)
    except Exception as error:
        report = {"status": "failed", "detail": one_line(error)}
    Path(sys.argv[1]).write_text(json.dumps(report), encoding="ascii")


if __name__ == "__main__":
    _main()
