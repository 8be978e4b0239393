"""Lets what a program's signal handler raises pass through graphkey, as Ctrl-C does.

A handler runs inside whatever code the signal meets. If it raises `TimeoutError` there, which is
an `OSError`, graphkey would take that for a fault of the cache and go on.
"""

import _signal  # type: ignore[import-not-found]  # quicker than `signal`, which makes enums
import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]
_NUMBERS = sorted(_signal.valid_signals())
_SIGACTION_BYTES = 512  # more than any system's has
_inside_in = 0  # the process that is in such a block, which its forks are not


class _Interruption(BaseException):
    """No `except Exception` stops it."""


class _Carrier:
    """Takes the place of one of the program's handlers."""

    def __init__(self, handler: Handler, raised: list[Exception]) -> None:
        self.handler, self._raised = handler, raised

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except Exception as error:
            if _inside_in != os.getpid():
                raise
            self._raised.append(error)
            raise _Interruption from None


def interruptible(function: Callable[P, T]) -> Callable[P, T]:
    """A call ends with what a handler has raised inside it. That costs little if there is none."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **named: P.kwargs) -> T:
        global _inside_in
        if _inside_in == os.getpid() or threading.current_thread() is not threading.main_thread():
            return function(*arguments, **named)  # handlers run on the main thread alone
        raised: list[Exception] = []
        carriers = {number: _Carrier(handler, raised) for number, handler in _programs_handlers()}
        try:
            try:
                _inside_in = os.getpid()
                for number, carrier in carriers.items():
                    _set(number, carrier)
                value = function(*arguments, **named)
            finally:
                _inside_in = 0
        except (Exception, _Interruption):  # native code may have made another error of it
            if not raised:
                raise
        finally:
            _inside_in = 0
            for number, carrier in carriers.items():
                if _signal.getsignal(number) is carrier:
                    _set(number, carrier.handler)
        if raised:
            raise raised.pop()
        return value

    return guarded


def _programs_handlers() -> Iterator[tuple[int, Handler]]:
    for number in _NUMBERS:
        handler = _signal.getsignal(number)
        if type(handler) is _Carrier:  # a signal has cut its removal short
            handler = handler.handler
        if callable(handler) and handler is not _signal.default_int_handler:
            yield number, handler


def _set(number: int, handler: Handler) -> None:
    """Only Python's own table changes. The flags stay, and so does a native library's handler."""
    try:
        with _action_kept(number):
            _signal.signal(number, handler)
    except ValueError as error:
        if "main interpreter" not in str(error):  # in another, no handler ever runs
            raise


@contextlib.contextmanager
def _action_kept(number: int) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _c_library().sigaction(number, None, action)
    try:
        yield
    finally:
        _c_library().sigaction(number, action, None)


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)
