"""Steps in where Dynamo is about to trace a frame, and where Inductor is handed a graph."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphkey._runtimes.torch.release import check_torch
from graphkey.plugin import (
    GraphkeyError,
    Patch,
    Patches,
    Settings,
    Subject,
    UnsupportedVersionError,
    intercept,
    log,
)


class _Thread(threading.local):
    asked = False  # whether the backend `graphkey` is compiling
    busy = False  # whether a graph is being compiled, of which any further one is a part
    compile_graph: Callable[..., Any] | None = None  # in place of the way through the cache


thread = _Thread()
_for_every_compile: list[bool] = []


def install() -> None:
    check_torch()
    PATCHES.install()
    _for_every_compile.append(True)


def install_for_the_backend() -> None:
    """Where that cannot be done, the backend `graphkey` is plain Inductor."""
    try:
        check_torch()
        PATCHES.install()
    except UnsupportedVersionError:
        pass
    except GraphkeyError as error:
        log.warn(f"not using the cache: {error}")


def compile_graph(
    module: Any, examples: Sequence[Any], *, mode: str | None = None, options: Any = None
) -> Any:
    """The Dynamo backend named `graphkey`. It takes the modes and options of `inductor`."""
    before, thread.asked = thread.asked, True
    try:
        return torch._TorchCompileInductorWrapper(mode, options, None)(module, examples)
    finally:
        thread.asked = before


def _compile_module(plain: Any, module: Any, inputs: Any, *more: Any, **named: Any) -> Any:
    """Inductor's compilers are the only ones that AOTAutograd can cache."""
    for_inductor = type(named.get("fw_compiler")).__name__ == "SerializableAOTDispatchCompiler"
    wanted = thread.asked or _for_every_compile or thread.compile_graph
    if more or thread.busy or not (wanted and for_inductor):
        return plain(module, inputs, *more, **named)
    thread.busy = True
    try:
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


def _compile_frame(plain: Any, *arguments: Any, **named: Any) -> Any:
    trace = functools.partial(plain, *arguments, **named)
    try:
        settings = Settings.load()
        wanted = settings.direct and not settings.disable
        given = inspect.signature(plain).bind(*arguments, **named).arguments if wanted else {}
        chosen = _settings_of(given["compiler_fn"]) if wanted else None
    except Exception:  # the graph's start says what is wrong
        chosen = None
    if chosen is None:
        return trace()

    def job() -> Any:
        from graphkey._runtimes.torch.direct.job import FrameJob

        return FrameJob(trace, given, chosen)

    return intercept(job, trace, Subject(f"the trace of {given['code'].co_qualname}", "inductor"))


def _settings_of(backend: Any) -> dict[str, Any] | None:
    """Inductor's, if the backend is Inductor and goes through the cache."""
    inductor = torch._TorchCompileInductorWrapper
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    if type(splitter := getattr(backend, "__self__", None)).__name__ == "DDPOptimizer":
        return _settings_of(splitter.backend_compile_fn)  # type: ignore[union-attr]
    if type(backend) is inductor and _for_every_compile:
        return dict(backend.config)
    if getattr(backend, "compiler_fn", backend) is compile_graph:
        named = getattr(backend, "kwargs", {})
        return dict(inductor(named.get("mode"), named.get("options"), None).config)
    return None


def _compiler_config(plain: Any, inductor: Any) -> Any:
    """The same as torch's, which imports all of Inductor for it."""
    import torch._inductor.config

    with torch._inductor.config.patch(inductor.config):
        return torch._inductor.config.get_config_copy()


PATCHES = Patches(
    "torch",
    Patch("torch._dynamo.backends.common", "aot_module_simplified", _compile_module),
    Patch("torch._dynamo.convert_frame", "_compile", _compile_frame),
    Patch("torch", "_TorchCompileInductorWrapper.get_compiler_config", _compiler_config),
)
