"""What this process has compiled so far. Numba links that code into later functions as it is."""

import os
import threading
import weakref
from typing import Any, NamedTuple

import numba

FOLDER = os.path.dirname(numba.__file__) + os.sep


class Overload(NamedTuple):
    """How a function was compiled for one signature."""

    sig: Any
    inherited: dict[str, Any]  # the flags that it took from its caller


class _Thread(threading.local):
    # While a function is compiled: the dispatchers that are compiled for it.
    callees: list[tuple[Any, Overload]] | None = None


thread = _Thread()
# What each function read when a compile first reached it. None if that is not known.
first_seen = weakref.WeakKeyDictionary[Any, object]()
overloads = weakref.WeakKeyDictionary[Any, list[Overload]]()  # by the dispatcher's function
symbols: dict[str, str] = {}  # the key of the entry that has each compiled function
loaded = weakref.WeakSet[Any]()  # the libraries that came from an entry


def is_a_detail(function: Any) -> bool:
    """Numba's own implementation of something, which becomes part of its caller's code."""
    is_inside = bool(numba.core.targetconfig.ConfigStack())
    return is_inside and function.__code__.co_filename.startswith(FOLDER)


def note_unknown(function: Any) -> None:
    first_seen[function] = None
