"""`Core.compile_model`, started from the cache."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import openvino

_importing_since = time.perf_counter()

from graphkey._backends.openvino.backend import OpenVino
from graphkey._backends.openvino.properties import OWN_CACHE
from graphkey._backends.openvino.recording import compile_natively
from graphkey._backends.request import Request
from graphkey._base.blob import MemoryBlob
from graphkey._base.failures import Transient, as_hook_failure
from graphkey._base.settings import Settings
from graphkey._cache.outcomes import NOT_LOADED
from graphkey._cache.report import import_costs, report_bypass
from graphkey._cache.served import Served
from graphkey._cache.start import start
from graphkey._frontends.registry import find_frontend, open_source
from graphkey._frontends.source import IN_MEMORY, Source

_SAME_UNDER_AUTO = ("NETWORK_NAME", "EXECUTION_DEVICES", "OPTIMAL_NUMBER_OF_INFER_REQUESTS")


def compile_through_cache(core: Any, model: Any, device: Any, config: Any, weights: Any) -> Any:
    began, backend, settings = time.perf_counter(), OpenVino(core), Settings(disable=True)
    tried, name = False, _name_of(model)

    def natively() -> Any:
        nonlocal tried
        tried, given = True, config
        if not settings.disable and isinstance(config, Mapping | None):
            own = {key: value for key, value in (config or {}).items() if str(key) not in OWN_CACHE}
            given = own | {"CACHE_DIR": ""}
        return compile_natively(core, model, device, given, weights=weights)

    try:
        settings = Settings.load()
        if settings.disable:
            raise Transient("disabled", "the cache is disabled")
        if not isinstance(device, str | None) or not isinstance(config, Mapping | None):
            raise Transient("options", "its device is given by a context, which cannot be keyed")
        automatic = device in (None, "AUTO") and backend.has_only_a_cpu()
        chosen = "CPU" if automatic else device or "AUTO"
        options = backend.parse_options({**(config or {}), "device": chosen})
        source = _source(model, weights)
        source.name = name
        ended = start(Request(source, options), backend, settings, load=True, plain=natively)
        served = Served(ended, backend, settings)
        compiled = served.load() if served.loaded is NOT_LOADED else served.loaded
    except Exception as error:
        if tried:
            raise
        # Even a bug of ours must not stand between the caller and a compiled model.
        failure = as_hook_failure(error)
    else:
        return _ChosenForAuto(compiled, natively) if automatic and not tried else compiled
    compiled = natively()
    report_bypass(Request(Source(name, b""), None), "openvino", failure, compiled, settings, began)
    return compiled


def _name_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    name = getattr(model, "friendly_name", None)
    return f"{IN_MEMORY} {name!r}" if isinstance(name, str) else IN_MEMORY


def _source(model: Any, weights: Any) -> Source:
    if weights is not None:
        text = model.encode() if isinstance(model, str) else model
        return Source(IN_MEMORY, text, siblings={".bin": MemoryBlob(weights)})
    if isinstance(model, str) and model.startswith("hf://"):
        raise Transient("unreadable", "OpenVINO takes a file; Cache.compile takes hf:// names")
    # OpenVINO goes by the suffix, where graphkey would go by the content.
    if isinstance(model, str | os.PathLike) and os.fsdecode(model).endswith((".xml", ".onnx")):
        return open_source(model)
    if source := find_frontend("openvino").encode(model):
        return source
    raise Transient("unreadable", "it is no .xml file, .onnx file or openvino.Model")


class _ChosenForAuto(openvino.CompiledModel):  # type: ignore[misc]
    """AUTO cannot export a model, so the one device that it could choose stands in for it."""

    def __init__(self, compiled: Any, natively: Callable[[], Any]) -> None:
        super().__init__(compiled)
        self._natively = natively
        self._automatic: Any = None

    def get_property(self, property: Any) -> Any:
        if str(property) in _SAME_UNDER_AUTO:
            return super().get_property(property)
        self._automatic = self._automatic or self._natively()
        return self._automatic.get_property(property)


import_costs.append(time.perf_counter() - _importing_since)
