"""Remembers what was called on a `SessionOptions`, which onnxruntime gives no way to read back."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from onnxruntime.capi import _pybind_state, onnxruntime_inference_collection

from graphkey.plugin import Patch, Patches

MethodCall = tuple[str, tuple[Any, ...]]

# From where they are defined, as a program may have put its own under their usual names.
_NATIVE = _pybind_state.SessionOptions
PlainSession = onnxruntime_inference_collection.InferenceSession
_GETTERS = ("get_", "has_")
_PUBLIC = {name: member for name, member in vars(_NATIVE).items() if not name.startswith("_")}
PROPERTIES = tuple(name for name, member in _PUBLIC.items() if isinstance(member, property))
# Found by looking, so that a method of a later onnxruntime is recorded too.
_METHODS = [name for name in _PUBLIC if name not in PROPERTIES and not name.startswith(_GETTERS)]
# Taken here, as this module is always imported before `graphkey.install()` replaces it.
create_natively = PlainSession._create_inference_session

# The calls made on each SessionOptions that somebody was watching. It goes by their ids, as a
# subclass may be unhashable or equal to another.
_histories: dict[int, list[MethodCall]] = {}


def history(options: Any) -> list[MethodCall] | None:
    return _histories.get(id(options))


def _start(create: Any, options: Any, *arguments: Any, **named: Any) -> None:
    create(options, *arguments, **named)
    if id(options) not in _histories:
        _histories[id(options)] = []
        weakref.finalize(options, _histories.pop, id(options), None).atexit = False


def _call(name: str, method: Any, options: Any, /, *arguments: Any, **named: Any) -> Any:
    result = method(options, *arguments, **named)
    if (calls := history(options)) is not None:
        # Nobody knows how to repeat a call by keywords, and an unknown name says so.
        copied = tuple(x.copy() if isinstance(x, dict | list) else x for x in arguments)
        calls.append((f"{name} with keywords" if named else name, copied))
    return result


# What stands in for each method. It gets the original first.
WATCHED: dict[str, Callable[..., Any]] = {
    "__init__": _start,
    **{name: functools.partial(_call, name) for name in _METHODS},
}


class SessionOptions(_NATIVE):  # type: ignore[misc, valid-type]
    """`onnxruntime.SessionOptions` that remembers what was set on it, so that it can be keyed."""


Patches(
    "onnxruntime", *(Patch(__name__, f"SessionOptions.{name}", f) for name, f in WATCHED.items())
).install()
