"""An entry grows after its start: by the backward graph, and by what its kernels' tuning chose."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from graphkey._core.key import RAN
from graphkey._core.process import ProcessCache
from graphkey._core.progress import compiling
from graphkey._core.report import report
from graphkey._identity import ran
from graphkey._identity.dependencies import is_the_programs
from graphkey._runtimes.torch.inductor import ranks, tuning
from graphkey._runtimes.torch.inductor.artifact import Artifact, thread
from graphkey._runtimes.torch.library import RUNTIME
from graphkey.plugin import Entry, Key, Mismatch, Outcome, Reason, Subject, UncacheableError


class Growth:
    """It lives as long as the compiled function, and holds none of the program's tensors."""

    def __init__(self, artifact: Artifact, subject: Subject) -> None:
        self.artifact, self._subject = artifact, subject
        self.settings: dict[str, Any] = {"fx_graph_cache": True}  # Inductor's
        self.stands_in = True  # whether a compile is kept from PyTorch's own caches
        artifact.keep = weakref.WeakMethod(self.keep)
        self._stored: tuple[ProcessCache, Key, bool] | None = None

    def stored_as(self, cache: ProcessCache, key: Key, *, hit: bool) -> None:
        self._stored = cache, key, hit

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        with (
            torch._inductor.config.patch(self.settings),
            torch._functorch.config.patch(enable_autograd_cache=True),
            self.artifact.in_use(),
        ):
            yield

    def keep(self, seconds: float = 0.0) -> None:
        def add(folder: Path) -> float:
            self.artifact.write(folder)
            return seconds

        if self._stored and self.artifact.added:
            self._stored[0].amend(self._stored[1], add)

    def with_backward(self, compiler: Callable[..., Any]) -> Callable[..., Any]:
        """A backward graph is compiled when it is first needed, and then joins the entry."""

        @RUNTIME.changes.by_the_library()
        def compile_backward(*arguments: Any) -> Any:
            if thread.artifact is self.artifact or not self.stands_in:
                return compiler(*arguments)
            if self._stored is None:
                with self.artifact.in_use():
                    return compiler(*arguments)
            return self._backward(lambda: compiler(*arguments), *self._stored)

        return compile_backward

    def _backward(
        self, compiler: Callable[[], Any], cache: ProcessCache, key: Key, hit: bool
    ) -> Any:
        artifact, began = self.artifact, time.perf_counter()
        compiles, collectives = artifact.compiles, ranks.collectives_so_far()
        with cache.one_at_a_time(key, ranks.is_in_a_collective):
            if entry := cache.entry(key):  # another rank may have added it by now
                with contextlib.suppress(Mismatch, OSError):
                    artifact.fill_from(entry)
                    tuning.restore(artifact)
            with self.compiling(), compiling(self._subject):
                compiled, is_keyed = _watched(compiler, entry)
            if ranks.collectives_so_far() != collectives or not is_keyed:
                self._stored = None
            self.keep(time.perf_counter() - began)
        if artifact.compiles > compiles and hit:
            why = Reason("backward", "its backward graph had not been compiled yet")
            report(Outcome("miss", None, why, key), self._subject, cache, began)
        thread.after_backward = artifact, self.keep
        return compiled


def _watched(compiler: Callable[[], Any], entry: Entry | None) -> tuple[Any, bool]:
    """Also gives whether the entry's conditions have all of the program's source that ran."""
    if not ran.is_possible():
        return compiler(), False
    compiled = RUNTIME.dependencies.watch(compiler)
    try:
        needed = set(filter(is_the_programs, RUNTIME.dependencies.conditions()))
    except UncacheableError:
        return compiled, False
    return compiled, needed <= set(entry.manifest.details.get(RAN, ()) if entry else ())
