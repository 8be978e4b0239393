"""Functions that call each other. Numba types each by the others, so they share one entry."""

import contextlib
from typing import Any

from numba.core import targetconfig

from graphkey._runtimes.numba import history, key
from graphkey._runtimes.numba.history import Call, Overload
from graphkey._runtimes.numba.reading import Reading
from graphkey._runtimes.numba.request import Request


def is_a_part(request: Request) -> bool:
    """Whether it can call a function that is being compiled, as which itself counts too."""
    if not (targetconfig.ConfigStack() and history.thread.work):
        return False
    reading = Reading()
    with contextlib.suppress(Exception):  # its job meets the same, and tells of it
        reading.of(request.how, request.types)
        return any(each.is_compiling for each in reading.dispatchers)
    return False


def compile_part(request: Request) -> Any:
    """It takes no lock, so processes that begin at opposite ends never wait for each other."""
    value, made = request.compiled()
    call = Call.of(request.owner, request.sig)
    history.note_compiled(Overload(call, key.settings_digest()), made)
    assert history.thread.work
    history.thread.work.parts.append((call, made))
    return value
