"""What direct mode replaces in Dynamo and in Inductor, beside the start of a frame's compile."""

import contextlib
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from graphkey._runtimes.torch.direct import assuming, imports, key
from graphkey.plugin import Patch, Patches

if TYPE_CHECKING:
    from graphkey._runtimes.torch.direct.watching import Trace

LOADING, TRACING = "loading", "tracing"


class _Thread(threading.local):
    trace: "Trace | None" = None
    guarded: Callable[[Any], None] | None = None
    installing = False


_thread = _Thread()


@contextlib.contextmanager
def watched(trace: "Trace", guarded: Callable[[Any], None]) -> Iterator[None]:
    """`guarded` gets Dynamo's output graph, while all that it refers to is still there."""
    PATCHES.install(TRACING)
    before, (_thread.trace, _thread.guarded) = (_thread.trace, _thread.guarded), (trace, guarded)
    try:
        with trace.watching():
            yield
    finally:
        _thread.trace, _thread.guarded = before


@contextlib.contextmanager
def installing() -> Iterator[None]:
    PATCHES.install()
    before, _thread.installing = _thread.installing, True
    try:
        yield
    finally:
        _thread.installing = before


def _time_guards(original: Any, *arguments: Any) -> Any:
    """Dynamo times its guards for a log, which takes longer than all else in a small hit."""
    return 0.0 if _thread.installing else original(*arguments)


def _unwatched(original: Any, *arguments: Any, **named: Any) -> Any:
    if _thread.trace is None:
        return original(*arguments, **named)
    with _thread.trace.paused():
        return original(*arguments, **named)


def _compile_graph(original: Any, *arguments: Any, **named: Any) -> Any:
    if _thread.trace is None:
        return original(*arguments, **named)
    with _thread.trace.paused():
        if _thread.trace.began_without_inductor:
            importlib.import_module("torch._inductor.compile_fx")
            key.pristine_tables.append(key.tables())
        return original(*arguments, **named)


def _guard(original: Any, manager: Any, code: Any, output: Any, *rest: Any, **named: Any) -> None:
    if _thread.trace is None or _thread.guarded is None:
        return original(manager, code, output, *rest, **named)  # type: ignore[no-any-return]
    with _thread.trace.paused():
        original(manager, code, output, *rest, **named)
        return _thread.guarded(output)


def _assume(original: Any, tx: Any, function: Any, name: str, arguments: Any, named: Any) -> Any:
    def once(*given: Any, **more: Any) -> Any:
        result = assuming.result_of(function, given, more)
        return function(*given, **more) if result is assuming.NOT_CALLED else result

    def noting(*given: Any, **more: Any) -> Any:
        trace = _thread.trace
        assert trace
        with trace.paused():
            result = once(*given, **more)
        trace.note_assumed(function, given, more, result)
        return result

    return original(tx, noting if _thread.trace else once, name, arguments, named)


def _run_on_fakes(original: Any, *arguments: Any, **named: Any) -> Any:
    if _thread.trace is None:
        return original(*arguments, **named)
    with _thread.trace.on_fakes():
        return original(*arguments, **named)


def _resume(original: Any, cache: Any, code: Any, *arguments: Any, **named: Any) -> Any:
    made = _unwatched(original, cache, code, *arguments, **named)
    if _thread.trace:
        _thread.trace.resumptions[id(made)] = code, arguments, named
    return made


PATCHES = Patches(
    "torch, for direct mode,",
    Patch("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", _compile_graph, TRACING),
    Patch("torch._dynamo.guards", "CheckFunctionManager.__init__", _guard, TRACING),
    Patch("torch._dynamo.utils", "wrap_fake_exception", _run_on_fakes, TRACING),
    Patch("torch._dynamo.variables.builder", "wrap_fake_exception", _run_on_fakes, TRACING),
    Patch("torch._dynamo.variables.functions", "invoke_and_store_as_constant", _assume),
    Patch("torch._dynamo.resume_execution", "ContinueExecutionCache.lookup", _resume, TRACING),
    Patch("torch._dynamo.guards", "profile_guard_manager", _time_guards),
    Patch(
        "torch._inductor.codecache",
        "FxGraphCache.cache_hit_post_compile",
        imports.after_a_hit,
        LOADING,
    ),
)
