"""A process's traffic with the remote. It queues its uploads, and waits for them at its exit."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

from graphkey._base import log
from graphkey._base.errors import GraphkeyError
from graphkey._base.processes import can_detach
from graphkey._base.settings import Settings
from graphkey._base.threads import started
from graphkey._base.units import format_seconds
from graphkey._core.fetching import Fetcher
from graphkey._remote import sending
from graphkey._remote.tier import Activity, Remote
from graphkey._remote.uploads import UploadQueue
from graphkey._store.entries import Entry, Store
from graphkey._store.index import Candidate, empty_index, merge_index

# The wait at exit, unless the user sets one: enough for an upload that is going well.
_LEAST_WAIT, _BYTES_PER_SECOND = 10.0, 10_000_000
# A server may never reach its exit, so its list is also sent as it grows.
_LIST_EVERY_SECONDS = 10.0


class Transfers(Fetcher):
    def __init__(self, settings: Settings, program: str, store: Callable[[], Store]) -> None:
        super().__init__(settings, program, store)
        self._process = os.getpid()
        self._queued: dict[str, bool] = {}  # whether a failure is worth a warning, by key
        self._used: dict[str, int] = {}  # sizes by key
        self._list_due: float | None = None
        self._waits_at_exit = False

    def share(self, digest: str, numerous: bool, *, quietly: bool = False) -> None:
        """What is not sent by the end of the wait at exit is left to a later hit."""
        settings, store = self._settings, self._store()
        try:
            remote = Remote(settings, store)
        except GraphkeyError:
            return None  # the look-up has said what is wrong
        if not remote.takes_uploads:
            return None
        queue = UploadQueue(store.directory, settings)
        mend = digest in self.damaged or bool((before := queue.get(digest)) and before.mend)
        if remote.resting(Activity.WRITE) or remote.resting(Activity.CONTACT):
            return queue.put(digest, mend=mend, failure=f"{remote.name} failed a short while ago")
        queue.put(digest, mend=mend)
        self._queued[str(digest)] = not quietly
        if numerous and self._list_due is None:
            self._list_due = time.monotonic() + _LIST_EVERY_SECONDS
        if can_detach():
            sending.wake_sender(settings, store)
        elif not numerous:
            return self.finish()
        if not self._waits_at_exit:
            self._waits_at_exit = True
            # Not `atexit`, which the workers of `multiprocessing` never run.
            with contextlib.suppress(RuntimeError):  # the exit has begun
                threading._register_atexit(self.finish)  # type: ignore[attr-defined]
        return None

    def share_in_passing(self, digest: str) -> None:
        """For what no other machine is waiting for. If it can, the exit does not wait either."""
        list_due, was_queued = self._list_due, digest in self._queued
        self.share(digest, numerous=True, quietly=not self._queued.get(digest))
        self._list_due = list_due
        if can_detach() and not was_queued:
            self._queued.pop(digest, None)

    def note_use(self, entry: Entry) -> None:
        self._used[entry.digest] = entry.manifest.size
        if self._list_due is not None and time.monotonic() > self._list_due:
            self._share_list()

    def finish(self) -> None:
        """Wait for this process's uploads, but only for so long."""
        if os.getpid() != self._process:
            return
        with contextlib.suppress(OSError, GraphkeyError):
            if self._list_due is not None:
                self._share_list()
            queued, self._queued = self._queued, {}
            settings, store = self._settings, self._store()
            queue = UploadQueue(store.directory, settings)
            unsent = [
                entry for digest in queued if digest in queue and (entry := store.read(digest))
            ]
            seconds = settings.upload_wait
            if seconds is None:
                seconds = _LEAST_WAIT + sum(e.manifest.size for e in unsent) / _BYTES_PER_SECOND
            if unsent and self.send([entry.digest for entry in unsent], seconds):
                log.warn(
                    f"an upload to {Remote(settings, store).name} is left to a later start, after "
                    f"{format_seconds(seconds)}. GRAPHKEY_UPLOAD_WAIT sets that time"
                )
            failed = ((queue.get(digest), loud) for digest, loud in queued.items())
            for failure, loud in {(u.failure, loud) for u, loud in failed if u and u.failure}:
                (log.warn if loud else log.info)(failure)

    def send(self, digests: list[str], seconds: float) -> bool:
        """Returns whether the time ran out. With no sender to be had, it is done from here."""
        settings, store = self._settings, self._store()
        if can_detach():
            return bool(sending.wait_until_sent(settings, store, digests, seconds))
        queue, over = UploadQueue(store.directory, settings), threading.Event()

        def send_all() -> None:
            while not over.is_set() and sending.send_queued(remote, store, queue):
                pass

        with Remote(settings, store) as remote:
            if thread := started(send_all, "graphkey-send"):
                thread.join(min(seconds, threading.TIMEOUT_MAX))
            over.set()
            return thread is None or thread.is_alive()

    def _share_list(self) -> None:
        key, used = self.list_key(), dict(self._used)
        listed = [Candidate(digest, size) for digest, size in used.items()]
        with contextlib.suppress(OSError, GraphkeyError):
            if merge_index(self._store(), empty_index(key.components), listed):
                self.share(key, numerous=True)
        self._list_due = None
