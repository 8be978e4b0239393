"""Fetches what a program used last time, in a process of its own. A wrong list costs only traffic.

A start waits for that process no longer than the fetch of one entry has taken.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from graphkey._base import processes
from graphkey._base.digest import hex_digest
from graphkey._base.errors import GraphkeyError
from graphkey._base.failures import Corrupt
from graphkey._base.locking import is_locked, try_lock
from graphkey._base.settings import Settings
from graphkey._remote.objects import AbsentError
from graphkey._remote.tier import Remote
from graphkey._store.entries import SIGNATURE, Entry, Store
from graphkey._store.index import candidates_in, read_index

_MOST_BYTES = 256_000_000
_FIRST_BATCH, _BATCH = 16, 64
_POLL_SECONDS, _STOP_SECONDS = 0.003, 1.0
_CLOCK_TICK_NS = 20_000_000  # files' times lag behind by less


class Prefetch:
    def __init__(self, settings: Settings, store: Callable[[], Store], list_key: str) -> None:
        self._settings, self._store, self._list_key = settings, store, str(list_key)
        self._lock = hex_digest(f"prefetch {list_key}".encode())
        self._began_ns: int | None = None
        self._patience = 0.0  # how long the last fetch of one entry took, if it found that
        self._told: set[str] = set()

    def around(self, digest: str, fetch: Callable[[], bool]) -> bool:
        """Whether the store has the entry now: by `fetch`, unless it is about to come anyway."""
        if not processes.can_detach():
            with self._in_a_child(digest):
                return self._timed(fetch)
        if self._began_ns is None:
            self._detach(digest)
        elif self._arrives(digest):
            return True
        return self._timed(fetch)

    def brought(self, entry: Entry) -> bool:
        """True once for each entry that it has fetched."""
        is_new = self._began_ns is not None and entry.stamp.mtime_ns > self._began_ns
        if not is_new or entry.digest in self._told:
            return False
        self._told.add(entry.digest)
        return os.path.exists(os.path.join(entry.folder, SIGNATURE))

    def _timed(self, fetch: Callable[[], bool]) -> bool:
        began, self._patience = time.monotonic(), 0.0
        if found := fetch():
            self._patience = time.monotonic() - began
        return found

    def _arrives(self, digest: str) -> bool:
        store, deadline = self._store(), time.monotonic() + self._patience
        if store.has(digest) or not self._may_be_listed(digest):  # an index is wanted afresh
            return False
        while time.monotonic() < deadline and is_locked(store.directory.path("locks", self._lock)):
            if store.has(digest):
                return True
            time.sleep(_POLL_SECONDS)
        return store.has(digest)

    def _may_be_listed(self, digest: str) -> bool:
        listed = read_index(self._store(), self._list_key)
        return not listed or any(each.key == digest for each in listed)

    def _order(self, digest: str) -> tuple[Any, ...]:
        self._began_ns = self._began_ns or time.time_ns() - _CLOCK_TICK_NS
        named = self._settings._replace(dir=self._store().directory.named)
        return named, self._list_key, digest, os.getpid()

    def _detach(self, digest: str) -> None:
        order, directory = self._order(digest), self._store().directory
        with (
            contextlib.suppress(OSError, GraphkeyError),
            directory.open("locks", self._lock) as lock,
        ):
            if try_lock(lock.fileno()):  # or else another of the program's processes has begun
                processes.detach(__name__, *order, lock=lock.fileno())

    @contextlib.contextmanager
    def _in_a_child(self, digest: str) -> Iterator[None]:
        """Where no process can be left behind, one works during the start, and is then stopped."""
        child = None
        if self._began_ns is None or self._patience:
            with contextlib.suppress(OSError):
                streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
                child = processes.spawn(__name__, None, *self._order(digest), **streams)
        try:
            yield
            with contextlib.suppress(subprocess.TimeoutExpired):
                if child:
                    child.wait(min(self._patience, self._settings.remote_timeout))
        finally:
            if child:
                _stop(child)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    with child:
        child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_STOP_SECONDS)
        child.kill()


def serve(lock: int | None, fields: list[Any], list_key: str, after: str, program: int) -> None:
    """The other process. It begins after the entry that the program wants, and ends with that."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which clears away half a batch
    try:
        settings = Settings.from_json(fields)
        store = Store.open(settings)
        remote = Remote(settings, store, own=True).require_trust()
        wanted, size = _wanted(remote, store, settings, list_key, after), _FIRST_BATCH
        while wanted and processes.is_alive(program):
            batch, wanted, size = wanted[:size], wanted[size:], _BATCH
            with contextlib.suppress(AbsentError, Corrupt):  # each is then asked for by itself
                remote.take(remote.find_all([digest for digest in batch if not store.has(digest)]))
    finally:
        os._exit(0)  # the client's threads may be stuck


def _wanted(
    remote: Remote, store: Store, settings: Settings, list_key: str, after: str
) -> list[str]:
    offers = remote.find_all([list_key])
    remote.take(offers)
    listed = [each for offer in offers for each in candidates_in(offer.envelope.manifest)]
    begin = next((at + 1 for at, each in enumerate(listed) if each.key == after), 0)
    room, wanted = min(_MOST_BYTES, settings.max_size // 4 or _MOST_BYTES), []
    for digest, size, _ in listed[begin:] + listed[:begin]:
        if type(size) is int and size < room and digest != after and not store.has(digest):
            wanted.append(digest)
            room -= size
    return wanted
