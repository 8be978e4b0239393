"""Says on the terminal of `graphkey run` what is being compiled, in whole lines."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from graphkey._base import log
from graphkey._base.settings import RUN_PROGRESS
from graphkey._base.threads import meanwhile
from graphkey._base.units import counted, format_seconds
from graphkey._core.job import Subject

# The first line comes after a second of compiling, so a quick start has none.
_FIRST_SECONDS, _LATER_SECONDS = 1.0, 15.0


class _Progress:
    """Of the whole process. Only one compile at a time speaks, and that is the outermost."""

    def __init__(self) -> None:
        self.speaking = threading.Lock()
        self.until_a_line = _FIRST_SECONDS  # of compiling
        self.done = 0


_progress = _Progress()
shown_by: list[Callable[[str], None]] = []  # in place of the terminal


@contextlib.contextmanager
def compiling(subject: Subject) -> Iterator[None]:
    is_wanted = shown_by or os.environ.get(RUN_PROGRESS)
    if not (is_wanted and _progress.speaking.acquire(blocking=False)):
        yield
        return
    began = time.monotonic()
    due = began + _progress.until_a_line

    def speak(ended: threading.Event) -> None:
        nonlocal due
        while not ended.wait(due - time.monotonic()):
            seconds = format_seconds(max(1, round(time.monotonic() - began)))
            earlier = f", after {counted(_progress.done, 'other')}" if _progress.done else ""
            show = shown_by[0] if shown_by else log.show
            show(f"compiling {subject.name} ({subject.backend}) for {seconds}{earlier}")
            due = time.monotonic() + _LATER_SECONDS

    try:
        with meanwhile(speak, "graphkey-progress"):
            yield
    finally:
        _progress.until_a_line = due - time.monotonic()
        _progress.done += 1
        _progress.speaking.release()
