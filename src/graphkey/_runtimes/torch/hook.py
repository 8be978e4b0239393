"""Steps in where Dynamo is about to trace a frame, and where Inductor is handed a graph."""

import functools
import inspect
import os
import types
from collections.abc import Sequence
from typing import Any

import torch

from graphkey._base import log
from graphkey._base.errors import UnsupportedVersionError
from graphkey._base.settings import Settings
from graphkey._core.process import ProcessCache
from graphkey._core.report import tell_of_a_trace
from graphkey._identity.sources import OWN_FOLDER
from graphkey._runtimes.torch.direct import assuming
from graphkey._runtimes.torch.inductor.starting import compile_module, for_every_compile, thread
from graphkey._runtimes.torch.library import RUNTIME
from graphkey._runtimes.torch.release import check_torch, is_listed
from graphkey.plugin import GraphkeyError, Patch, Patches, Subject, intercept

# A stage for later: Inductor's import brings in Dynamo halfway, when its backends cannot follow.
_BACKENDS = "backends"
# How the paths begin of the only files of graphkey's that Dynamo is to trace.
_SELFTESTS_SAMPLES = os.path.join(os.path.dirname(__file__), "sample_")


def install() -> None:
    check_torch()
    PATCHES.install()
    for_every_compile.append(True)


def install_for_the_backend() -> None:
    """Where that cannot be done, the backend `graphkey` is plain Inductor."""
    try:
        check_torch()
        PATCHES.install(_BACKENDS)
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


def _compile_frame(plain: Any, *arguments: Any, **named: Any) -> Any:
    with RUNTIME.changes.by_the_library():
        return _start_frame(plain, arguments, named)


def _start_frame(plain: Any, arguments: Any, named: dict[str, Any]) -> Any:
    trace = functools.partial(plain, *arguments, **named)
    try:
        PATCHES.install(_BACKENDS)
    except GraphkeyError as error:  # every patch is out now, so this is said once
        log.warn(f"not using the cache: {error}")
        return trace()
    try:
        settings = Settings.load()
        wanted = settings.direct and not settings.disable
        given = inspect.signature(plain).bind(*arguments, **named).arguments if wanted else {}
        chosen = _settings_of(given["compiler_fn"]) if wanted else None
    except Exception:  # the graph's start says what is wrong
        chosen = None
    if chosen is None:
        return trace()

    if not is_listed():
        reason = "direct mode does not know this release of torch"
        tell_of_a_trace(given["code"].co_qualname, reason, ProcessCache.of(settings))
        return trace()

    def job() -> Any:
        from graphkey._runtimes.torch.direct.job import FrameJob

        return FrameJob(trace, given, chosen)

    def plainly() -> Any:
        assuming.begin_again()
        return trace()

    subject = Subject(f"the trace of {given['code'].co_qualname}", "inductor")
    with assuming.for_one_frame():
        return intercept(job, plainly, subject)


def _settings_of(backend: Any) -> dict[str, Any] | None:
    """Inductor's, if the backend is Inductor and goes through the cache."""
    inductor = torch._TorchCompileInductorWrapper
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    if type(splitter := getattr(backend, "__self__", None)).__name__ == "DDPOptimizer":
        return _settings_of(splitter.backend_compile_fn)  # type: ignore[union-attr]
    if type(backend) is inductor and for_every_compile:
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


def _skips(plain: Any, asked: Any, *arguments: Any, **named: Any) -> Any:
    """An import or another runtime's compile can bring graphkey into a compiled function."""
    file = asked.co_filename if type(asked) is types.CodeType else ""
    if file.startswith(OWN_FOLDER) and not file.startswith(_SELFTESTS_SAMPLES):
        return True
    return plain(asked, *arguments, **named)


PATCHES = Patches(
    "torch",
    Patch("torch._dynamo.trace_rules", "check", _skips),
    Patch("torch._dynamo.backends.common", "aot_module_simplified", compile_module, _BACKENDS),
    Patch("torch._dynamo.convert_frame", "_compile", _compile_frame),
    Patch("torch", "_TorchCompileInductorWrapper.get_compiler_config", _compiler_config),
)
