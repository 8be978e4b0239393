"""Compiles, as the program ends, each backward graph that it had no use for.

AOTAutograd's result can be stored only with both of its graphs, and direct mode needs that result.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from graphkey._base import log
from graphkey._core.process import ProcessCache
from graphkey._runtimes.torch import recording
from graphkey._runtimes.torch.inductor.artifact import Artifact
from graphkey._runtimes.torch.inductor.job import GraphJob
from graphkey.plugin import Outcome, UncacheableError, one_line

_waiting: list[tuple[Artifact, Callable[[], Any]]] = []


def see_to_the_backward(job: GraphJob, key: Any) -> None:
    _waiting[:] = [each for each in _waiting if not each[0].is_whole()]
    if not job.artifact.is_whole():
        # Before `atexit` would run, while threads can still be started.
        with contextlib.suppress(UncacheableError, RuntimeError):
            given = job.recorded(), recording.present(), job.cache, key, os.getpid()
            threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
            _waiting.append((job.artifact, functools.partial(_finish, *given)))


def _finish_all() -> None:
    has_failed = hasattr(sys, "last_value")
    while _waiting and not has_failed:
        artifact, finish = _waiting.pop()
        try:
            if not artifact.is_whole():
                finish()
        except Exception as error:
            log.info(f"a backward graph that never ran could not be compiled: {one_line(error)}")


def _finish(recorded: Any, setup: Any, cache: ProcessCache, key: str, process: int) -> None:
    from graphkey._runtimes.torch.inductor.replaying import replay

    def complete(job: Any) -> Outcome[Any]:
        job.cache = cache
        job.cheap_key()
        return job.load(entry)  # type: ignore[no-any-return]

    if os.getpid() == process and cache.store.directory.writable() and (entry := cache.entry(key)):
        with recording.restored(setup), torch._inductor.config.patch(compile_threads=1):
            replay(recorded, complete)
