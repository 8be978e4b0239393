"""An entry grows after its start: by the backward graph, and by what its kernels' tuning chose."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from graphkey._core.process import ProcessCache
from graphkey._core.progress import compiling
from graphkey._core.report import report
from graphkey._runtimes.torch.inductor import ranks, tuning
from graphkey._runtimes.torch.inductor.artifact import Artifact, thread
from graphkey.plugin import Key, Mismatch, Outcome, Reason, Subject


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
                compiled = compiler()
            if ranks.collectives_so_far() != collectives:
                self._stored = None
            self.keep(time.perf_counter() - began)
        if artifact.compiles > compiles and hit:
            why = Reason("backward", "its backward graph had not been compiled yet")
            report(Outcome("miss", None, why, key), self._subject, cache, began)
        thread.after_backward = artifact, self.keep
        return compiled
