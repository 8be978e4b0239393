"""Threads for work that can do without one."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from graphkey._base.resources import address_room

# glibc reserves 72 MB of addresses for a thread, and keeps them when the thread ends.
_ROOM_FOR_THREADS = 4_000_000_000


def started(work: Callable[[], object], name: str) -> threading.Thread | None:
    """None at the process's thread limit, or while the interpreter shuts down.

    The exit never waits for it, as Ctrl-C may come before its caller is ready to stop it.
    """
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def spare(work: Callable[[], object], name: str) -> threading.Thread | None:
    """As `started`, and also None if the model may need the addresses that a thread would take."""
    return started(work, name) if address_room() > _ROOM_FOR_THREADS else None


@contextlib.contextmanager
def meanwhile(work: Callable[[threading.Event], object], name: str) -> Iterator[None]:
    """Runs `work` on a spare thread. The event that it gets is set when the block ends."""
    ended, thread = threading.Event(), None
    try:
        thread = spare(lambda: work(ended), name)
        yield
    finally:
        ended.set()
        if thread:
            thread.join()
