"""Threads for work that can do without one."""

import threading
from collections.abc import Callable


def started(work: Callable[[], None], name: str) -> threading.Thread | None:
    """None at the process's thread limit, or while the interpreter shuts down.

    The interpreter waits for the thread at exit.
    """
    thread = threading.Thread(target=work, name=name, daemon=False)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread
