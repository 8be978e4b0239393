"""Notices that a runtime keeps killing the process while it saves or loads one key's artifact."""

import contextlib
import os
import sys
from collections.abc import Iterator

from graphkey._base.errors import StoreError
from graphkey._base.failures import Transient
from graphkey._base.units import format_seconds
from graphkey._store.directory import set_mode
from graphkey._store.entries import Store

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

FOLDER = "attempts"
_DEATHS = 2
# A kill from outside looks the same as a crash. So the first pause is short, and each further
# death makes it longer.
_FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE = 300, 6, 7 * 24 * 3600


@contextlib.contextmanager
def attempt(store: Store, digest: str) -> Iterator[None]:
    """Raises Transient if the last attempts did not return.

    A file's size counts them. Only the process that holds its lock adds to that, so workers that
    are killed together count as one. A size takes no room, so this works on a full disk.
    """
    if digest in store.attempting:  # a build loads what it has saved
        yield
        return
    directory, held, size, since = store.hints.directory, False, 0, 0.0
    path = directory.path(FOLDER, digest)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, StoreError):
            try:
                descriptor = os.open(path, os.O_RDWR)
            except FileNotFoundError:
                descriptor = _create(store, digest)
            stack.callback(os.close, descriptor)
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                else:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
            status = os.fstat(descriptor)
            size, since = status.st_size, store.clock() - status.st_mtime
        if (deaths := size - (not held)) >= _DEATHS and _locks_work(path):
            pause = min(_LONGEST_PAUSE, _FIRST_PAUSE * _GROWTH ** min(deaths - _DEATHS, 9))
            if abs(since) < pause:
                raise Transient(
                    "crashes",
                    f"{deaths} processes died in a row while they saved or loaded this entry, "
                    f"so it is left alone for {format_seconds(pause - since)}",
                    warn=True,
                )
        if held:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, size + 1)
        store.attempting.add(digest)
        try:
            yield
        finally:
            store.attempting.discard(digest)
            if held:
                with contextlib.suppress(OSError):
                    os.ftruncate(descriptor, 0)


def _locks_work(path: str) -> bool:
    """Somebody holds this lock. Where it can be had all the same, the living were counted too."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
    return True


def _create(store: Store, digest: str) -> int:
    directory = store.hints.directory
    path = directory.folder(FOLDER) / digest
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, directory.file_mode())
    set_mode(path, directory.file_mode())
    return descriptor
