"""Changes OpenVINO's `Core` in place, which also reaches `openvino.compile_model`."""

import time
from typing import Any

import openvino

from graphkey._runtimes.openvino import calls
from graphkey.plugin import Patch, Patches, Subject, check_version, report_failure


def install() -> None:
    check_version("openvino", openvino.__version__, "2025.4")
    PATCHES.install()


def _compile_model(
    plain: Any,
    core: Any,
    model: Any,
    device_name: Any = None,
    config: Any = None,
    *,
    weights: Any = None,
) -> Any:
    began = time.perf_counter()
    try:  # late, as it may be the backend whose import of openvino brought us here
        from graphkey._runtimes.openvino.compiling import compile_through_cache
    except ImportError as error:
        failure = error
    else:
        return compile_through_cache(core, model, device_name, config, weights)
    compiled = plain(core, model, device_name, config, weights=weights)
    return report_failure(failure, compiled, Subject("a model", "openvino"), began).value


PATCHES = Patches(
    "OpenVINO",
    Patch("openvino._ov_api", "Core.compile_model", _compile_model),
    *(Patch("openvino._ov_api", f"Core.{name}", f) for name, f in calls.WATCHED.items()),
)
