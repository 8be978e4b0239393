"""Changes onnxruntime's classes in place, which reaches subclasses and earlier imports too."""

from typing import Any

import onnxruntime

from graphkey._backends.onnxruntime.recording import record_calls


def patch() -> None:
    onnxruntime.InferenceSession._create_inference_session = _create
    record_calls(onnxruntime.SessionOptions)


def _create(session: Any, *arguments: Any, **named: Any) -> None:
    # Late, as it may be `session` whose import of onnxruntime brought this about.
    from graphkey._hooks.onnxruntime.session import create_through_cache

    create_through_cache(session, *arguments, **named)
