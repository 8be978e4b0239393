"""Locks that keep two processes from compiling one model. They save work and nothing else."""

import contextlib
import os
import time
from collections.abc import Iterator

import filelock

from graphkey._base.errors import StoreError
from graphkey._store.entries import Store

_POLL_SECONDS = 0.02


@contextlib.contextmanager
def building(store: Store, digest: str, timeout: float) -> Iterator[None]:
    """Wait until the lock is ours, the entry is there, locks prove useless, or time is up."""
    deadline, entry = time.monotonic() + timeout, store.directory.path("entries", digest)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError, StoreError):
            lock = filelock.FileLock(
                store.directory.folder("locks") / digest, mode=store.directory.file_mode()
            )
            # A forked child can keep a lock alive after its builder is done, hence the second test.
            while time.monotonic() <= deadline and not os.path.isdir(entry):
                try:
                    lock.acquire(blocking=False)
                except filelock.Timeout:
                    time.sleep(_POLL_SECONDS)
                else:
                    stack.callback(_release, lock)
                    break
        yield


def _release(lock: filelock.BaseFileLock) -> None:
    with contextlib.suppress(OSError):
        lock.release()
