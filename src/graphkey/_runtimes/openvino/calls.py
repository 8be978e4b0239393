"""Remembers what was set on a `Core`, which OpenVINO gives no way to read back in full."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import openvino

MethodCall = tuple[str, tuple[Any, ...]]

_CHANGES = ("set_property", "add_extension", "register_plugin", "register_plugins", "unload_plugin")
# By the id of each `Core`. They are not among its attributes, which a program may copy or pickle.
_histories: dict[int, list[MethodCall]] = {}
# From where it is defined, as a program may have put its own under the usual name.
Core = openvino._ov_api.Core
# Taken here, as this module is always imported before `graphkey.install()` replaces it.
compile_natively = Core.compile_model


def history(core: Any) -> list[MethodCall] | None:
    """None for a `Core` that was made while nobody was watching."""
    return _histories.get(id(core))


def _start(create: Any, core: Any, *arguments: Any, **named: Any) -> None:
    create(core, *arguments, **named)
    configured = any((*arguments, *named.values()))
    _histories[id(core)] = [("__init__", ())] if configured else []
    weakref.finalize(core, _histories.pop, id(core), None).atexit = False


def _call(name: str, method: Any, core: Any, /, *arguments: Any, **named: Any) -> Any:
    calls = history(core)
    # Where there are two arguments, the first is the device.
    ordered = (*arguments, *(named[k] for k in sorted(named, key=lambda k: k != "device_name")))
    try:
        result = method(core, *arguments, **named)
    except Exception:
        if calls is not None and name == "set_property":  # some of them may have been set
            calls.append(("set_property, which failed,", ()))
        raise
    if calls is not None:
        calls.append((name, tuple(dict(x) if isinstance(x, dict) else x for x in ordered)))
    return result


# What stands in for each method. It gets the original first.
WATCHED: dict[str, Callable[..., Any]] = {
    "__init__": _start,
    **{name: functools.partial(_call, name) for name in _CHANGES},
}
