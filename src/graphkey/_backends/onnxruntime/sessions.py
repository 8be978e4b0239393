"""Makes onnxruntime's own sessions, and compares them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import onnxruntime

from graphkey._backends.onnxruntime.options import Setup
from graphkey._backends.onnxruntime.recording import create_natively

if TYPE_CHECKING:
    from pathlib import Path

FATAL_ONLY = 4


class NativeSession(onnxruntime.InferenceSession):  # type: ignore[misc]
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
    def described(arguments: Any) -> list[Any]:
        return [[argument.name, argument.type, list(argument.shape)] for argument in arguments]

    return {
        "inputs": described(session.get_inputs()),
        "outputs": described(session.get_outputs()),
        "overridable initializers": described(session.get_overridable_initializers()),
        "providers": list(session.get_providers()),
    }
