"""onnxruntime's InferenceSession, started from the cache."""

from __future__ import annotations

import os
import weakref
from typing import Any, cast

from graphkey import plugin
from graphkey._base.errors import UsageError, missing_extra
from graphkey._base.failures import Unreadable
from graphkey._base.paths import utf8_path
from graphkey._models.backends.required import Details
from graphkey._models.caching.result import Result
from graphkey._models.caching.served import Served
from graphkey._models.formats.source import IN_MEMORY
from graphkey.plugin import HookedJob, Outcome, Request, Source, Transient

try:
    from graphkey._runtimes.onnxruntime.backend import OnnxRuntime
except ImportError as error:
    raise missing_extra("graphkey.InferenceSession", "onnxruntime") from error
from graphkey._runtimes.onnxruntime.calls import PlainSession, SessionOptions, create_natively
from graphkey._runtimes.onnxruntime.optimized import FORMS
from graphkey._runtimes.onnxruntime.options import DATA_FOLDER, OpaqueOptionsError, Setup

__all__ = ["InferenceSession", "PlainSession", "SessionOptions", "create_through_cache"]

# Of an onnx.ModelProto, an onnx_ir.Model and an ONNXProgram.
_MARKS_OF_A_MODEL = ("SerializeToString", "opset_imports", "exported_program")
# What the caller's session knows better than the one that loaded the artifact.
_CALLERS_OWN = (
    "_model_path",
    "_model_bytes",
    "_sess_options_initial",
    "_read_config_from_model",
    "_enable_fallback",
)
# By the id of each session. They are not among its attributes, which a program may copy or pickle.
_results: dict[int, Result] = {}


class _SessionJob(HookedJob):
    def load_from(self, folder: str, details: Details) -> Any:
        if details["form"] not in FORMS:
            return super().load_from(folder, details)
        # As text, because importing pathlib would be a fifth of what graphkey adds to a hit.
        return cast(OnnxRuntime, self.backend).load(self.request, utf8_path(folder), details)


def create_through_cache(
    session: Any, providers: Any, provider_options: Any, disabled_optimizers: Any = None
) -> None:
    """Stands in for the method that `__init__`, `set_providers` and provider fallback all call."""
    model = session._model_path or session._model_bytes
    name = os.fsdecode(session._model_path or IN_MEMORY)

    weakly = _weakly(session)  # its result keeps the job

    def natively() -> Any:
        create_natively(weakly(), providers, provider_options, disabled_optimizers)
        return weakly()

    job = HookedJob(Request(Source(name, b""), None), OnnxRuntime(), natively)

    def prepared() -> HookedJob:
        nonlocal job
        if session._read_config_from_model:
            raise Transient("options", "the session's options are read from the model")
        options = session._sess_options
        setup = Setup.of_session(options, providers, provider_options, disabled_optimizers)
        if setup.opaque is not None:
            raise OpaqueOptionsError
        if isinstance(model, str) and model.startswith("hf://"):
            raise Unreadable("a session takes a file; Cache.compile takes hf:// names")
        source = plugin.open_source(model, setup.config.get(DATA_FOLDER))
        job = _SessionJob(Request(source, setup), job.backend, natively)
        return job

    def ended(outcome: Outcome[Any]) -> None:
        if outcome.value is not session:
            loaded = vars(outcome.value)
            vars(session).update({k: v for k, v in loaded.items() if k not in _CALLERS_OWN})
        if id(session) not in _results:
            weakref.finalize(session, _results.pop, id(session), None).atexit = False
        _results[id(session)] = Served(job, outcome).result(weakly)

    plugin.intercept(prepared, natively, job.subject, ended)


def _weakly(session: Any) -> Any:
    """So that `del session` frees its memory at once, as it does for a plain one."""
    reference = weakref.ref(session)

    def load() -> Any:
        if (alive := reference()) is None:
            raise UsageError("the session that this result belongs to is gone.")
        return alive

    return load


class _CacheResult:
    """How a session started."""

    def __get__(self, session: Any, owner: object = None) -> Result:
        if id(session) not in _results:
            raise AttributeError("cache_result")
        return _results[id(session)]


def _as_bytes(model: Any) -> bytes:
    source = plugin.open_source(model)
    if source.data_folder == os.getcwd():
        return source.main.whole()
    # onnxruntime would look for its external data in the working directory.
    from graphkey._models.formats.reading import read_model
    from graphkey._models.onnx.writer import to_bytes

    return to_bytes(read_model(source))


class InferenceSession(PlainSession):  # type: ignore[misc]
    """`onnxruntime.InferenceSession`, through the cache. `cache_result` says how it started."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        if any(hasattr(path_or_bytes, mark) for mark in _MARKS_OF_A_MODEL):
            path_or_bytes = _as_bytes(path_or_bytes)
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)

    cache_result = _CacheResult()
    _create_inference_session = create_through_cache
