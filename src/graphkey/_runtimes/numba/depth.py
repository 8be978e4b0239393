"""Numba compiles a callee inside its caller, so graphkey's frames add up along a chain of calls."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_FOR_OWN_WORK = 250  # an import is the deepest of it
# The hook's frames before `with_room`, and the native calls that Python 3.11 counts too.
_UNSEEN = 10


def with_room(work: Callable[[Callable[[], Any]], Any], call: Callable[[], Any]) -> Any:
    """Runs `work(call)`. However deep `work` makes the call, it has the room that it has here.

    It gets hardly more, so that a compile which recurses without end still fails.
    """
    limit, entered = sys.getrecursionlimit(), sys._getframe()

    def roomy_call() -> Any:
        with _limited_to(limit + _frames_since(entered) + _UNSEEN):
            return call()

    try:
        with _limited_to(limit + _FOR_OWN_WORK):
            return work(roomy_call)
    finally:
        entered = None  # type: ignore[assignment]  # or the frame would hold itself


def _frames_since(entered: FrameType) -> int:
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame and frame is not entered:
        count += 1
        frame = frame.f_back
    return count


@contextlib.contextmanager
def _limited_to(limit: int) -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(limit)
    try:
        yield
    finally:
        if sys.getrecursionlimit() == limit:  # or else the program has chosen its own
            sys.setrecursionlimit(before)
