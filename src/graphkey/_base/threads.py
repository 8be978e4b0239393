"""Threads for work that can do without one."""

import threading
from collections.abc import Callable

from graphkey._base.resources import address_room

# glibc reserves 72 MB of addresses for a thread, and keeps them when the thread ends.
_ROOM_FOR_THREADS = 4_000_000_000


def started(
    work: Callable[[], object], name: str, *, daemon: bool = False
) -> threading.Thread | None:
    """None at the process's thread limit, or while the interpreter shuts down.

    The interpreter waits for the thread at exit, unless it is a `daemon`.
    """
    thread = threading.Thread(target=work, name=name, daemon=daemon)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def spare(work: Callable[[], object], name: str) -> threading.Thread | None:
    """As `started`, and also None if the model may need the addresses that a thread would take."""
    return started(work, name) if address_room() > _ROOM_FOR_THREADS else None
