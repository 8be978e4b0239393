"""Changes OpenVINO's `Core` in place, which also reaches `openvino.compile_model`."""

import functools
from typing import Any

import openvino

from graphkey._backends.openvino.recording import compile_natively, record_calls


def patch() -> None:
    openvino.Core.compile_model = _compile_model
    record_calls()


@functools.wraps(compile_natively)
def _compile_model(
    self: Any, model: Any, device_name: Any = None, config: Any = None, *, weights: Any = None
) -> Any:
    # Late, as it may be the backend whose import of openvino brought this about.
    from graphkey._hooks.openvino.compiling import compile_through_cache

    return compile_through_cache(self, model, device_name, config, weights)
