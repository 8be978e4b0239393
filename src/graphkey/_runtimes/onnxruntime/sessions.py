"""Makes onnxruntime's own sessions, and compares them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from graphkey._base.digest import ESCAPED
from graphkey._runtimes.onnxruntime.calls import PlainSession, SessionOptions, create_natively
from graphkey._runtimes.onnxruntime.options import Setup
from graphkey.plugin import Request

if TYPE_CHECKING:
    from pathlib import Path

FATAL_ONLY = 4
FLUSH_DENORMALS = "session.set_denormal_as_zero"


class NativeSession(PlainSession):  # type: ignore[misc]
    """Stays out of the cache even after `graphkey.install()`."""

    _create_inference_session = create_natively


def open_session(
    model: str | Path | bytes,
    setup: Setup,
    options: Any,
    providers: Mapping[str, Mapping[str, str]] | None = None,
) -> Any:
    """Falling back to another provider is for the caller's session to do, not for this one."""
    return NativeSession(
        model,
        options,
        [(name, dict(given)) for name, given in (providers or setup.providers).items()] or None,
        disabled_optimizers=setup.disabled_optimizers,
        enable_fallback=0,
        read_config_from_model=0,
    )


def quiet_options(setup: Setup, config: Mapping[str, str | None] = {}, **properties: Any) -> Any:
    """For a session that only compiles: its log and its profile are of no use to the caller."""
    return setup.session_options(
        {**config, "session.enable_profiling": None},
        log_severity_level=FATAL_ONLY,
        enable_profiling=False,
        **properties,
    )


def run_session(session: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def interface(session: Any) -> dict[str, Any]:
    ports = {
        "inputs": session.get_inputs(),
        "outputs": session.get_outputs(),
        "overridable initializers": session.get_overridable_initializers(),
    }
    return {
        **{
            part: [[a.name, a.type, list(a.shape)] for a in listed]
            for part, listed in ports.items()
        },
        "providers": list(session.get_providers()),
    }


def settle_float_mode(flush: str) -> None:
    """The first session of a process sets its thread to flush denormals, or not to, for good.

    This lets that happen before the mode is keyed. The session need not load for it.
    """
    options = SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
    options.add_session_config_entry(FLUSH_DENORMALS, flush)
    with contextlib.suppress(Exception):
        NativeSession(b"\0", options, enable_fallback=0, read_config_from_model=0)


def as_the_callers(session: Any, request: Request) -> Any:
    """The artifact may come from an equivalent model, with another name and other metadata."""
    source, setup = request.source, request.options
    metadata = session.get_modelmeta()
    for name, value in request.summary.metadata.items():
        if isinstance(value, dict):
            value = {
                k.encode("utf-8", ESCAPED): v.encode("utf-8", ESCAPED) for k, v in value.items()
            }
        setattr(metadata, name, value.encode("utf-8", ESCAPED) if isinstance(value, str) else value)
    session._model_path = source.name if source.path else None
    session._model_bytes = None if source.path else source.held
    session._sess_options = session._sess_options_initial = setup.opaque or setup.session_options()
    if source.path or source.held:  # falling back starts again from the model
        session.enable_fallback()
    return session
