"""`Core.compile_model`, started from the cache."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

import openvino

from graphkey._base.blob import MemoryBlob
from graphkey._base.digest import content_digests
from graphkey._models.formats.registry import find_frontend
from graphkey._models.formats.source import IN_MEMORY
from graphkey._runtimes.openvino.backend import OpenVino
from graphkey._runtimes.openvino.calls import compile_natively, history
from graphkey._runtimes.openvino.ir.memory import serialize
from graphkey._runtimes.openvino.properties import OWN_CACHE, set_properties
from graphkey.plugin import (
    HookedJob,
    ModelError,
    Request,
    Source,
    Subject,
    Transient,
    hex_digest,
    intercept,
    open_source,
)

_SAME_UNDER_AUTO = ("NETWORK_NAME", "EXECUTION_DEVICES", "OPTIMAL_NUMBER_OF_INFER_REQUESTS")


def compile_through_cache(core: Any, model: Any, device: Any, config: Any, weights: Any) -> Any:
    name, stands_in = _name_of(model), False

    def job() -> HookedJob:
        nonlocal stands_in
        if not isinstance(device, str | None) or not isinstance(config, Mapping | None):
            raise Transient("options", "its device is given by a context, which cannot be keyed")
        backend = OpenVino(core)
        stands_in = device in (None, "AUTO") and backend.has_only_a_cpu()
        chosen = "CPU" if stands_in else device or "AUTO"
        options = backend.parse_options({**(config or {}), "device": chosen})
        source = _source(model, weights)
        source.name = name
        return HookedJob(Request(source, options), backend, natively)

    def natively() -> Any:
        nonlocal stands_in
        stands_in = False
        return compile_natively(
            core, _by_content(core, model, config), device, config, weights=weights
        )

    compiled = intercept(job, natively, Subject(name, "openvino"))
    return _ChosenForAuto(compiled, natively) if stands_in else compiled


def _by_content(core: Any, model: Any, config: Any) -> Any:
    """OpenVINO's own cache knows a file by its path, and weights by a hash that collides easily.

    It does tell models apart by their `rt_info`, so a copy of the model gets our digest there.
    """
    named = [config if isinstance(config, Mapping) else {}]
    if (calls := history(core)) is not None:
        named += [given for _, given in set_properties(calls, None)]
    is_on = calls is None or any(str(key) in OWN_CACHE for given in named for key in given)
    is_a_file = isinstance(model, str | os.PathLike) and os.path.isfile(model)
    if is_on and (is_a_file or isinstance(model, openvino.Model)):
        with contextlib.suppress(RuntimeError, ModelError):  # compiling it says why
            marked = core.read_model(model) if is_a_file else model.clone()
            weights = content_digests(list(serialize(marked).siblings.values()))
            marked.set_rt_info(hex_digest(b"".join(weights)), "graphkey")
            return marked
    return model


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
