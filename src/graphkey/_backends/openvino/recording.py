"""Remembers what was set on a `Core`, which OpenVINO gives no way to read back in full."""

import functools
from collections.abc import Callable
from typing import Any

import openvino

MethodCall = tuple[str, tuple[Any, ...]]

_CHANGES = ("set_property", "add_extension", "register_plugin", "register_plugins", "unload_plugin")
_HISTORY = "_graphkey_calls"
# Taken here, as this module is always imported before `graphkey.install()` replaces it.
compile_natively = openvino.Core.compile_model


def history(core: Any) -> list[MethodCall] | None:
    """None for a `Core` that was made while nobody was watching."""
    calls: list[MethodCall] | None = vars(core).get(_HISTORY)
    return calls


@functools.cache  # once, however often `install()` is called
def record_calls() -> None:
    create = openvino.Core.__init__

    def start(self: Any, *arguments: Any, **named: Any) -> None:
        create(self, *arguments, **named)
        configured = any((*arguments, *named.values()))
        vars(self)[_HISTORY] = [("__init__", ())] if configured else []

    openvino.Core.__init__ = start
    for name in _CHANGES:
        setattr(openvino.Core, name, _recorded(name, getattr(openvino.Core, name)))


def _recorded(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **named: Any) -> Any:
        calls = history(self)
        # Where there are two arguments, the first is the device.
        ordered = (*arguments, *(named[k] for k in sorted(named, key=lambda k: k != "device_name")))
        try:
            result = method(self, *arguments, **named)
        except Exception:
            if calls is not None and name == "set_property":  # some of them may have been set
                calls.append(("set_property, which failed,", ()))
            raise
        if calls is not None:
            calls.append((name, tuple(dict(x) if isinstance(x, dict) else x for x in ordered)))
        return result

    return call
