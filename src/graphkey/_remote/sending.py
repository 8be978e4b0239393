"""Uploads beside the program, which waits for them at its exit, but only for so long."""

import contextlib
import threading

import filelock

from graphkey._base import log
from graphkey._base.digest import hex_digest
from graphkey._base.errors import GraphkeyError
from graphkey._base.threads import started
from graphkey._base.units import format_seconds
from graphkey._remote.objects import UnreachableError
from graphkey._remote.tier import Activity, Remote
from graphkey._remote.uploads import UploadQueue
from graphkey._store.entries import Store

_POLL_SECONDS = 0.1
# The wait at exit, unless the user sets one: enough for an upload that is going well.
_LEAST_WAIT, _BYTES_PER_SECOND = 10.0, 10_000_000


def upload_later(
    remote: Remote,
    store: Store,
    digest: str,
    wait: float | None,
    *,
    quietly: bool,
    everything: bool,
) -> None:
    """What is not sent `wait` seconds after the program's end is left to a later hit."""
    if not remote.takes_uploads:
        return
    UploadQueue(store.directory).add(digest)
    if remote.resting(Activity.WRITE) or remote.resting(Activity.CONTACT):
        return
    entry = store.read(digest)
    size = entry.manifest.size if entry else 0
    seconds = _LEAST_WAIT + size / _BYTES_PER_SECOND if wait is None else wait
    sender = started(
        lambda: _send(remote, store, digest, quietly, everything), "graphkey-send", daemon=True
    )

    # A thread and not `atexit`, which the workers of `multiprocessing` never run.
    def hold_the_exit() -> None:
        assert sender is not None
        while sender.is_alive() and threading.main_thread().is_alive():
            sender.join(_POLL_SECONDS)
        sender.join(min(seconds, threading.TIMEOUT_MAX))
        if sender.is_alive():
            log.warn(
                f"an upload to {remote.name} is left to a later start, after "
                f"{format_seconds(seconds)}. GRAPHKEY_UPLOAD_WAIT sets that time"
            )

    if sender:
        started(hold_the_exit, "graphkey-upload")


def _send(remote: Remote, store: Store, digest: str, quietly: bool, everything: bool) -> None:
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError, GraphkeyError):
        try:
            name = hex_digest(f"upload {digest}".encode())
            lock = filelock.FileLock(store.directory.folder("locks") / name)
            stack.enter_context(lock.acquire(blocking=False))
        except filelock.Timeout:
            return  # another process is at it
        except (OSError, NotImplementedError):
            pass
        entry = store.find(digest) if digest in UploadQueue(store.directory) else None
        try:
            if entry and remote.would_be_trusted(entry):
                remote.upload(entry, everything=everything)
        except UnreachableError as error:
            if entry and entry.in_place():
                (log.info if quietly else log.warn)(remote.rest(Activity.WRITE, error))
