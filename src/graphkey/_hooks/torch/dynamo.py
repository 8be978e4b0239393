"""`torch.compile` through the cache. Dynamo traces and guards; only the compile is replaced."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphkey._backends.inductor.backend import Options
from graphkey._backends.inductor.dynamo import DynamoInductor, Traced
from graphkey._backends.request import Request
from graphkey._base.errors import UncacheableError
from graphkey._base.failures import Transient, as_hook_failure
from graphkey._base.settings import Settings
from graphkey._cache.key import key_for, tuned
from graphkey._cache.outcomes import NOT_LOADED, Bypass
from graphkey._cache.report import report_bypass
from graphkey._cache.served import Served
from graphkey._cache.snapshot import Snapshot
from graphkey._cache.start import start
from graphkey._frontends.source import Source
from graphkey._hooks.torch.plain import compile_with_inductor

Compiled = Callable[..., Sequence[Any]]


def compile_graph(
    module: Any, examples: Sequence[Any], *, mode: str | None = None, options: Any = None
) -> Compiled:
    """The Dynamo backend named `graphkey`. It takes the modes and options of `inductor`."""
    return through_cache(torch._TorchCompileInductorWrapper(mode, options, None), module, examples)


def through_cache(inductor: Any, module: Any, examples: Sequence[Any]) -> Compiled:
    began, settings, name = time.perf_counter(), Settings(disable=True), _name_of_frame()
    try:
        settings = Settings.load()
        if settings.disable:
            raise Transient("disabled", "the cache is disabled")
        if inductor.config.get("triton.cudagraphs") and torch.cuda.is_available():
            raise UncacheableError("AOTInductor's code records no CUDA graphs")
        if (code := _cached(name, Traced(module, examples), inductor.config, settings)) is not None:
            return code
    except Exception as error:
        # Even a bug of ours must not stand between the caller and a compiled graph.
        report_bypass(
            Request(Source(name, b""), None),
            "inductor",
            as_hook_failure(error),
            None,
            settings,
            began,
        )
    try:
        return compile_with_inductor(inductor, module, examples)  # type: ignore[no-any-return]
    except Exception as error:
        if not _lacks_a_compiler(error):
            raise
    return module.forward  # type: ignore[no-any-return]


def _cached(
    name: str, traced: Traced, chosen: dict[str, Any], settings: Settings
) -> Compiled | None:
    backend, source = DynamoInductor(), Source(name, b"", original=traced)
    snapshot = Snapshot(source, traced.summary())
    snapshot.label = name
    request = Request(source, Options(dict(chosen)), {}, snapshot.summary)
    request = tuned(request, backend, settings)
    key = key_for(request, backend, snapshot, settings.namespace)
    # Inductor may assume more of the sizes than Dynamo does. If the stored code assumed what is
    # not so here, these sizes get an entry of their own.
    for each in (key, key.extended({"sizes": traced.sizes_now()})):
        ended = start(
            request,
            backend,
            settings,
            load=True,
            snapshot=snapshot,
            key=each,
            plain=lambda: NOT_LOADED,
        )
        if isinstance(ended.outcome, Bypass):
            break
        code = Served(ended, backend, settings).load()
        if traced.satisfies(code.guards):
            return code  # type: ignore[no-any-return]
    return None


def _name_of_frame() -> str:
    context = torch._guards.TracingContext.try_get()
    codes = context.traced_code if context else []
    return f"the graph of {codes[0].co_qualname}" if codes else "a graph of torch.compile"


def _lacks_a_compiler(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, torch._inductor.exc.InvalidCxxCompiler):
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
    return error is not None
