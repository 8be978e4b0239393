"""Chooses the way for one compile: with another's entry, through the cache, or around it."""

from typing import Any

import numba

from graphkey._runtimes.numba import recursion
from graphkey._runtimes.numba.bypassing import compile_around
from graphkey._runtimes.numba.job import CodeJob
from graphkey._runtimes.numba.request import Request
from graphkey.plugin import Subject, intercept, interruptible


@interruptible
def start(request: Request) -> Any:
    numba.config.reload_config()  # as a compile does, for the variables that were set since
    if recursion.is_a_part(request):
        return recursion.compile_part(request)
    subject = Subject(request.function.__qualname__, "numba")
    return intercept(lambda: CodeJob(request), lambda: compile_around(request), subject)
