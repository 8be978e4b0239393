"""What this process has compiled so far. Numba links that code into later functions as it is."""

import contextlib
import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numba
from numba.core import sigutils, targetconfig

from graphkey.plugin import replaced

FOLDER = os.path.dirname(numba.__file__) + os.sep


class Call(NamedTuple):
    """A request to a dispatcher for one signature, which it may have had already."""

    dispatcher: "weakref.ref[Any]"
    sig: Any
    inherited: dict[str, Any]  # the flags that it takes from its caller

    @classmethod
    def of(cls, dispatcher: Any, sig: Any) -> "Call":
        return cls(weakref.ref(dispatcher), sig, inherited_flags())

    @property
    def arguments(self) -> tuple[Any, ...]:
        return tuple(sigutils.normalize_signature(self.sig)[0])


class Overload(NamedTuple):
    """How a dispatcher was compiled for one signature."""

    call: Call
    settings: str  # a digest of Numba's, at the time
    callees: tuple[Call, ...] = ()
    warnings: frozenset[str] = frozenset()


@dataclass
class Work:
    """What goes on inside the compile that fills one entry."""

    callees: list[Call] = field(default_factory=list)
    # The compiles that are stored with it, as they and it call each other. Each has its result.
    parts: list[tuple[Call, Any]] = field(default_factory=list)


class _Thread(threading.local):
    work: Work | None = None


thread = _Thread()
# What each function read when a compile first reached it.
first_seen = weakref.WeakKeyDictionary[Any, object]()
uncached = weakref.WeakSet[Any]()  # the functions that have code which no key describes
overloads = weakref.WeakKeyDictionary[Any, list[Overload]]()  # by dispatcher
definitions: dict[str, Call] = {}  # whose code each symbol stands for
symbols: dict[str, str] = {}  # the key of the entry that has each compiled function
loaded = weakref.WeakSet[Any]()  # the libraries that came from an entry
settings_used: set[str] = set()  # by real compiles


def working(work: Work | None) -> contextlib.AbstractContextManager[None]:
    return replaced(thread, "work", work)


def note_call(call: Call) -> None:
    if thread.work:
        thread.work.callees.append(call)


def note_compiled(overload: Overload, made: Any) -> None:
    overloads.setdefault(overload.call.dispatcher(), []).append(overload)
    definitions[made.fndesc.mangled_name] = overload.call


def overload_for(call: Call) -> Overload | None:
    dispatcher = call.dispatcher()
    had = overloads.get(dispatcher, []) if dispatcher else []
    return next((each for each in had if each.call.arguments == call.arguments), None)


def is_a_detail(function: Any) -> bool:
    """Numba's own implementation of something, which becomes part of its caller's code."""
    is_inside = bool(targetconfig.ConfigStack())
    return is_inside and function.__code__.co_filename.startswith(FOLDER)


def inherited_flags() -> dict[str, Any]:
    """Those that a function takes from the one for which it is compiled, unless it sets them."""
    if (caller := targetconfig.ConfigStack.top_or_none()) is None:
        return {}
    flags = {
        "fastmath": sorted(caller.fastmath.flags),
        "forceinline": caller.forceinline,
        "no nrt": not caller.nrt,
    }
    return {name: value for name, value in flags.items() if value}
