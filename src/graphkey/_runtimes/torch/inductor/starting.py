"""Makes a start of a graph that Inductor hands to AOTAutograd."""

import threading
from collections.abc import Callable
from typing import Any

from graphkey._runtimes.torch.library import RUNTIME
from graphkey.plugin import Subject, intercept


class _Thread(threading.local):
    asked = False  # whether the backend `graphkey` is compiling
    busy = False  # whether a graph is being compiled, of which any further one is a part
    compile_graph: Callable[..., Any] | None = None  # in place of the way through the cache


thread = _Thread()
for_every_compile: list[bool] = []


def compile_module(plain: Any, module: Any, inputs: Any, *more: Any, **named: Any) -> Any:
    """Inductor's compilers are the only ones that AOTAutograd can cache."""
    for_inductor = type(named.get("fw_compiler")).__name__ == "SerializableAOTDispatchCompiler"
    wanted = thread.asked or for_every_compile or thread.compile_graph
    if more or thread.busy or not (wanted and for_inductor):
        return plain(module, inputs, *more, **named)
    thread.busy = True
    try:
        with RUNTIME.changes.by_the_library():
            return (thread.compile_graph or _through_cache)(plain, module, inputs, named)
    finally:
        thread.busy = False


def _through_cache(plain: Any, module: Any, inputs: Any, named: dict[str, Any]) -> Any:
    jobs = []

    def job() -> Any:
        from graphkey._runtimes.torch.inductor.job import graph_job

        jobs.append(graph_job(plain, module, inputs, named))
        return jobs[0]

    return intercept(
        job,
        lambda: jobs[0].plain() if jobs else plain(module, inputs, **named),
        Subject("a graph of torch.compile", "inductor"),
        lambda outcome: jobs.pop().ended(outcome) if jobs else None,
    )
