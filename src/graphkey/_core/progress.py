"""Tells `graphkey run` on a terminal when a compile begins and ends."""

import contextlib
import os
import threading
from collections.abc import Iterator

from graphkey._base import log
from graphkey._base.settings import RUN_PROGRESS
from graphkey._core.job import Subject


@contextlib.contextmanager
def compiling(subject: Subject) -> Iterator[None]:
    def tell(name: str | None) -> None:
        if path := os.environ.get(RUN_PROGRESS):
            log.append_json(path, [os.getpid(), threading.get_ident(), name])

    tell(f"{subject.name} ({subject.backend})")
    try:
        yield
    finally:
        tell(None)
