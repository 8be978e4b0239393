"""Hands to a trace what the check of a candidate has had from a function, so that it runs once."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from graphkey.plugin import replaced

NOT_CALLED = object()


@dataclass
class _Call:
    function: Any
    given: tuple[list[Any], dict[str, Any]]
    result: Any = None
    error: Exception | None = None
    is_taken: bool = False  # by the check or the trace that is under way


class _Thread(threading.local):
    calls: list[_Call] | None = None


_thread = _Thread()


@contextlib.contextmanager
def for_one_frame() -> Iterator[None]:
    with replaced(_thread, "calls", []):
        yield


def begin_again() -> None:
    """Before each check, and before the trace."""
    for call in _thread.calls or ():
        call.is_taken = False


def call_ahead(function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    if (result := result_of(function, arguments, named)) is not NOT_CALLED:
        return result
    call = _Call(function, (arguments, named), is_taken=True)
    if _thread.calls is not None:
        _thread.calls.append(call)
    try:
        call.result = function(*arguments, **named)
    except Exception as error:
        call.error = error
        raise
    return call.result


def result_of(function: Any, arguments: Any, named: dict[str, Any]) -> Any:
    """That of the first such call that was made ahead and is not taken. It raises as that did."""
    is_plain = all(type(x) in (str, int, bool, type(None)) for x in (*arguments, *named.values()))
    for call in (_thread.calls or ()) if is_plain else ():
        if call.function is function and not call.is_taken and call.given == ([*arguments], named):
            call.is_taken = True
            if call.error:
                raise call.error
            return call.result
    return NOT_CALLED
