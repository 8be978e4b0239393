"""onnxruntime's InferenceSession, started from the cache."""

from __future__ import annotations

import os
import time
import weakref
from typing import Any

from graphkey._base.errors import UsageError, missing_extra

try:
    import onnxruntime
except ImportError as error:
    raise missing_extra("graphkey.InferenceSession", "onnxruntime") from error

_importing_since = time.perf_counter()

from graphkey._backends.onnxruntime.backend import OnnxRuntime
from graphkey._backends.onnxruntime.options import DATA_FOLDER, OpaqueOptionsError, Setup
from graphkey._backends.onnxruntime.recording import SessionOptions, create_natively
from graphkey._backends.request import Request
from graphkey._base.failures import Transient, as_hook_failure
from graphkey._base.settings import Settings
from graphkey._cache.outcomes import NOT_LOADED, Start
from graphkey._cache.report import import_costs, report_bypass
from graphkey._cache.result import Result
from graphkey._cache.served import Served
from graphkey._cache.start import start
from graphkey._frontends.registry import open_source
from graphkey._frontends.source import IN_MEMORY, Source

__all__ = ["InferenceSession", "SessionOptions"]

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


class _NativeStart:
    """Starts the caller's session as onnxruntime itself would."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self.tried = False

    def __call__(self) -> Any:
        self.tried = True
        create_natively(*self._arguments)
        return self._arguments[0]


def create_through_cache(
    session: Any, providers: Any, provider_options: Any, disabled_optimizers: Any = None
) -> None:
    """Stands in for the method that `__init__`, `set_providers` and provider fallback all call."""
    began, backend, settings = time.perf_counter(), OnnxRuntime(), Settings(disable=True)
    natively = _NativeStart(session, providers, provider_options, disabled_optimizers)
    try:
        settings = Settings.load()
        if settings.disable:
            raise Transient("disabled", "the cache is disabled")
        if session._read_config_from_model:
            raise Transient("options", "the session's options are read from the model")
        options = session._sess_options
        setup = Setup.of_session(options, providers, provider_options, disabled_optimizers)
        if setup.opaque is not None:
            raise OpaqueOptionsError
        model = session._model_path or session._model_bytes
        if isinstance(model, str) and model.startswith("hf://"):
            raise Transient("unreadable", "a session takes a file; Cache.compile takes hf:// names")
        source = open_source(model, setup.config.get(DATA_FOLDER))
        ended = start(Request(source, setup), backend, settings, load=True, plain=natively)
        served = Served(ended, backend, settings)
        loaded = served.load() if served.loaded is NOT_LOADED else served.loaded
    except Exception as error:
        if natively.tried:
            raise
        # Even a bug of ours must not stand between the caller and a session.
        failure = as_hook_failure(error)
    else:
        if loaded is not session:
            vars(session).update({k: v for k, v in vars(loaded).items() if k not in _CALLERS_OWN})
        return _attach(session, served)
    ended = _bypass(session, natively, failure, settings, began)
    return _attach(session, Served(ended, backend, settings))


def _bypass(
    session: Any, natively: _NativeStart, failure: Transient, settings: Settings, began: float
) -> Start:
    try:
        natively()
    except Exception as error:
        if failure.label == "unreadable":
            error.add_note(f"graphkey: {failure}")
        raise
    unread = Request(Source(str(session._model_path or IN_MEMORY), b""), None)
    return report_bypass(unread, "onnxruntime", failure, session, settings, began)


def _attach(session: Any, served: Served) -> None:
    # Weakly, so that `del session` frees its memory at once, as it does for a plain one.
    reference, served.loaded = weakref.ref(session), NOT_LOADED

    def load() -> Any:
        if (alive := reference()) is None:
            raise UsageError("the session that this result belongs to is gone.")
        return alive

    session.cache_result = served.result(load)


def _as_bytes(model: Any) -> bytes:
    source = open_source(model)
    if source.data_folder == os.getcwd():
        return source.main.whole()
    # onnxruntime would look for its external data in the working directory.
    from graphkey._frontends.onnx.writer import to_bytes
    from graphkey._frontends.reading import read_model

    return to_bytes(read_model(source))


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """`onnxruntime.InferenceSession`, through the cache. `cache_result` says how it started."""

    cache_result: Result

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

    _create_inference_session = create_through_cache


import_costs.append(time.perf_counter() - _importing_since)
