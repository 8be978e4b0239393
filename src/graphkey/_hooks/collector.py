"""Keeps Python's garbage collector from walking what a runtime's import has made, again and again.

Those objects live to the end, so they are set aside. They come back as soon as the program asks
for a collection, and at its exit, so that every finalizer runs when it would have.
"""

import atexit
import gc
from collections.abc import Callable

_OLDEST = 2
_witness: list[list[None]] = []  # made after the last freeze here, so any other freeze takes it
_is_importing = False
_has_given_back = False


def importing(execute: Callable[[], None]) -> None:
    global _is_importing
    if _is_importing or _has_given_back or not _is_as_python_set_it():
        return execute()
    _is_importing = True
    gc.disable()
    try:
        execute()
        _freeze()
    finally:
        _is_importing = False
        gc.enable()
    return None


def _is_as_python_set_it() -> bool:
    is_running = gc.isenabled() and gc.get_threshold()[0] > 0
    return is_running and not gc.get_debug() and not _has_program_frozen()


def _has_program_frozen() -> bool:
    if not _witness:
        return gc.get_freeze_count() > 0
    return id(_witness[0]) not in map(id, gc.get_objects())


def _freeze() -> None:
    if _has_given_back:
        return
    if not _witness:
        gc.callbacks.append(_before_a_collection)
        atexit.register(_give_back)
    gc.freeze()
    _witness[:] = [[]]


def _before_a_collection(phase: str, told: dict[str, int]) -> None:
    if phase == "start" and told["generation"] == _OLDEST:
        is_asked_for = not gc.isenabled() or gc.get_count()[0] <= gc.get_threshold()[0]
        if is_asked_for:
            _give_back()


def _give_back() -> None:
    global _has_given_back
    if not _has_given_back and not _has_program_frozen():
        gc.unfreeze()
    _has_given_back = True
