"""Empties the upload queue, in batches. One process does so for all programs on a route."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection
from typing import Any

from graphkey._base import processes
from graphkey._base.errors import GraphkeyError, StoreError, UsageError, one_line
from graphkey._base.locking import is_locked, try_lock, unlock
from graphkey._base.settings import Settings
from graphkey._remote.objects import UnreachableError
from graphkey._remote.tier import Activity, Remote
from graphkey._remote.uploads import UploadQueue
from graphkey._store.entries import Store
from graphkey._store.index import with_indexes

_BATCH = 128
# A program that has compiled one thing is likely to compile another.
_LINGER_SECONDS, _POLL_SECONDS = 2.0, 0.05


def wake_sender(settings: Settings, store: Store) -> None:
    """Starts the sender, unless it is running. It is handed its lock, so no second one starts."""
    route = UploadQueue(store.directory, settings).route
    with contextlib.suppress(OSError, GraphkeyError), store.directory.open("locks", route) as lock:
        if try_lock(lock.fileno()):
            named = settings._replace(dir=store.directory.named)
            processes.detach(__name__, named, lock=lock.fileno())


def wait_until_sent(
    settings: Settings, store: Store, digests: Collection[str], seconds: float
) -> list[str]:
    """Those that are still waiting when the time is up, or when the sender has died."""
    queue, deadline = UploadQueue(store.directory, settings), time.monotonic() + seconds
    waiting, wakes = list(digests), 2
    while waiting := [d for d in waiting if (unsent := queue.get(d)) and not unsent.failure]:
        if not is_locked(store.directory.path("locks", queue.route)):
            if not wakes:
                break
            wakes -= 1
            wake_sender(settings, store)
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
    return waiting


def send_queued(remote: Remote, store: Store, queue: UploadQueue) -> bool:
    """Sends one batch. Returns whether there was any. What fails stays, with the reason."""
    batch = dict([item for item in queue.all().items() if not item[1].failure][:_BATCH])
    entries = []
    for digest in batch:
        with contextlib.suppress(OSError, GraphkeyError):
            if (entry := store.find(digest)) and remote.would_be_trusted(entry):
                entries.append(entry)
                continue
        queue.remove(digest)
    try:
        if entries:
            remote.upload(entries, everything=any(each.mend for each in batch.values()))
    except (OSError, GraphkeyError) as error:
        if all(entry.in_place() for entry in entries):
            unreachable = isinstance(error, UnreachableError)
            failure = remote.rest(Activity.WRITE, error) if unreachable else one_line(error)
            for digest, unsent in queue.all().items():
                queue.put(digest, mend=unsent.mend, failure=failure)
    return bool(batch)


def push(settings: Settings, store: Store, keys: list[str]) -> list[str]:
    """Uploads those of the entries that the remote lacks, with their indexes, and names them."""
    if not settings.remote:
        raise UsageError("there is no remote to push to. Set GRAPHKEY_REMOTE.")
    sent: list[str] = []
    with Remote(settings, store) as remote:
        if not remote.takes_uploads:
            raise UsageError(f"{remote.name} is read-only, or this machine has no signing key.")
        keys = with_indexes(store, keys)
        try:
            for start in range(0, len(keys), _BATCH):
                found = filter(None, map(store.find, remote.lacking(keys[start : start + _BATCH])))
                if entries := [entry for entry in found if remote.would_be_trusted(entry)]:
                    remote.upload(entries)
                    sent += [entry.digest for entry in entries]
        except StoreError as error:
            raise StoreError(f"the push to {remote.name} stopped: {error}.") from None
    return sent


def serve(lock: int | None, fields: list[Any]) -> None:
    """The sender's own process."""
    settings = Settings.from_json(fields)
    store = Store.open(settings)
    queue, remote = UploadQueue(store.directory, settings), Remote(settings, store, own=True)
    lock = os.open(store.directory.path("locks", queue.route), os.O_RDWR) if lock is None else lock
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which aborts an upload in parts
    while try_lock(lock):
        busy = time.monotonic()
        while time.monotonic() - busy < _LINGER_SECONDS:
            busy = time.monotonic() if send_queued(remote, store, queue) else busy
            time.sleep(_POLL_SECONDS)
        unlock(lock)
        # A program may have added one, and seen the lock just before it was given up.
        if all(unsent.failure for unsent in queue.all().values()):
            break
    os._exit(0)
