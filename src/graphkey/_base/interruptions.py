"""Lets what a program's signal handler raises pass through graphkey, as Ctrl-C does.

A handler runs inside whatever code the signal meets. If it raises `TimeoutError` there, which is
an `OSError`, graphkey would take that for a fault of the cache and go on.
"""

import _signal  # type: ignore[import-not-found]  # quicker than `signal`, which makes enums
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

Handler = Callable[[int, FrameType | None], object]
_NUMBERS = sorted(_signal.valid_signals())
_SIGACTION_BYTES = 512  # more than any system's has
_is_inside = False


class _Interruption(BaseException):
    """No `except Exception` stops it."""


class _Carrier:
    """Takes the place of one of the program's handlers."""

    def __init__(self, handler: Handler, raised: list[Exception]) -> None:
        self.handler, self.is_active, self._raised = handler, True, raised

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except Exception as error:
            if not self.is_active:  # the program has kept hold of it
                raise
            self._raised.append(error)
            raise _Interruption from None


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Ends with what a handler has raised inside it. It costs little if the program has none."""
    global _is_inside
    if _is_inside or threading.current_thread() is not threading.main_thread():
        yield  # handlers run on the main thread alone
        return
    raised: list[Exception] = []
    carriers = {number: _Carrier(handler, raised) for number, handler in _programs_handlers()}
    try:
        try:
            _is_inside = True
            for number, carrier in carriers.items():
                _set(number, carrier)
            yield
        finally:
            _is_inside = False
            for carrier in carriers.values():
                carrier.is_active = False
    except (Exception, _Interruption):  # native code may have made another error of it
        if not raised:
            raise
    finally:
        for number, carrier in carriers.items():
            if _signal.getsignal(number) is carrier:
                _set(number, carrier.handler)
    if raised:
        raise raised.pop()


def _programs_handlers() -> Iterator[tuple[int, Handler]]:
    for number in _NUMBERS:
        handler = _signal.getsignal(number)
        if callable(handler) and handler is not _signal.default_int_handler:
            yield number, handler


def _set(number: int, handler: Handler) -> None:
    """Only Python's own table changes. The flags stay, and so does a native library's handler."""
    with contextlib.suppress(ValueError, ImportError):  # as in another interpreter of the process
        if sys.platform == "win32":
            _signal.signal(number, handler)
            return
        import ctypes

        sigaction, action = (
            ctypes.CDLL(None).sigaction,
            ctypes.create_string_buffer(_SIGACTION_BYTES),
        )
        sigaction(number, None, action)
        try:
            _signal.signal(number, handler)
        finally:
            sigaction(number, action, None)
