"""onnxruntime's InferenceSession, started from the cache."""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import Any

from graphkey._base.errors import GraphkeyError, ModelError, UsageError, missing_extra, one_line

try:
    import onnxruntime
except ImportError as error:
    raise missing_extra("graphkey.InferenceSession", "onnxruntime") from error

from graphkey._backends.onnxruntime.backend import OnnxRuntime
from graphkey._backends.onnxruntime.options import DATA_FOLDER, Setup
from graphkey._backends.onnxruntime.recording import SessionOptions, create_natively
from graphkey._backends.onnxruntime.sessions import run_session
from graphkey._base.settings import RUN_LOG, Settings
from graphkey._cache.bypass import Bypass
from graphkey._cache.call import Call
from graphkey._cache.compilation import Compilation
from graphkey._cache.result import Result
from graphkey._frontends.source import Source, as_bytes

__all__ = ["InferenceSession", "SessionOptions"]

# What the caller's session knows better than the one that loaded the artifact.
_CALLERS_OWN = (
    "_model_path",
    "_model_bytes",
    "_sess_options_initial",
    "_read_config_from_model",
    "_enable_fallback",
)


def create_through_cache(
    session: Any, providers: Any, provider_options: Any, disabled_optimizers: Any = None
) -> None:
    """Stands in for the method that `__init__`, `set_providers` and provider fallback all call."""
    name = str(session._model_path or "the model in memory")
    call: Call | None = None
    try:
        call = Call(Settings.load(), name)
        result = _cached(session, call, providers, provider_options, disabled_optimizers)
        loaded = result.load()
    except Exception as error:
        # Even a bug of ours must not stand between the caller and a session.
        bypass = _as_bypass(error)
    else:
        vars(session).update({k: v for k, v in vars(loaded).items() if k not in _CALLERS_OWN})
        _attach(session, result)
        return
    try:
        create_natively(session, providers, provider_options, disabled_optimizers)
    except Exception as error:
        if bypass.kind == "unreadable":
            error.add_note(f"graphkey: {bypass}")
        raise
    call = call or Call(Settings(disable=True), name)
    _attach(session, call.bypassed(bypass, None, run_session))


def _cached(session: Any, call: Call, *arguments: Any) -> Result:
    _ = call.shelf  # a cache that is off is a bypass before any model is read
    if session._read_config_from_model:
        raise Bypass("options", "the session's options are read from the model")
    setup = Setup.of_session(session._sess_options, *arguments)
    setup.require_history()
    path = session._model_path
    source = Source(path or session._model_bytes, setup.config.get(DATA_FOLDER))
    compilation = Compilation(call, call.sight(source), "onnxruntime", OnnxRuntime(), None, setup)
    return compilation.cached(load=True)


def _as_bypass(error: Exception) -> Bypass:
    if isinstance(error, Bypass):
        return error
    if isinstance(error, ModelError):
        return Bypass("unreadable", str(error))
    if isinstance(error, GraphkeyError):
        kind = "settings" if isinstance(error, UsageError) else "options"
        return Bypass(kind, str(error), fault=getattr(error, "worth_a_warning", True))
    return Bypass("error", f"{type(error).__name__}: {one_line(error)}", fault=True)


def _attach(session: Any, result: Result) -> None:
    # Weakly, so that `del session` frees its memory at once, as it does for a plain one.
    reference = weakref.ref(session)

    def load() -> Any:
        if (alive := reference()) is None:
            raise UsageError("the session that this result belongs to is gone.")
        return alive

    result._load = load
    session.cache_result = result
    if log := os.environ.get(RUN_LOG):
        with contextlib.suppress(OSError), open(log, "a", encoding="ascii") as file:
            file.write(f"{result.outcome} {result.seconds_saved}\n")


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
        if hasattr(path_or_bytes, "SerializeToString"):
            path_or_bytes = as_bytes(path_or_bytes)
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)

    _create_inference_session = create_through_cache
