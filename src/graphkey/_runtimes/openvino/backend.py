"""OpenVINO: a compiled model, exported and imported."""

import functools
import io
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import openvino

from graphkey._base.hardware import check_baseline, on_baseline
from graphkey._base.intel import VIRTUAL_DEVICES, describe_device
from graphkey._base.paths import utf8_path
from graphkey._models.backends.required import Details
from graphkey._runtimes.openvino.calls import Core, MethodCall, compile_natively, history
from graphkey._runtimes.openvino.mappings import import_mapped
from graphkey._runtimes.openvino.properties import (
    OWN_CACHE,
    keyed_history,
    keyed_properties,
    set_properties,
    written_properties,
)
from graphkey.plugin import Backend, Cause, Cost, Request, UncacheableError, float_mode

_BLOB = "model.blob"
_PRECISION = "INFERENCE_PRECISION_HINT"
_HARMLESS_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "ONEDNN_DEFAULT_FPMATH_MODE")
_UNSUPPORTED = frozenset(
    """Bernoulli Det Optional OptionalGetElement OptionalHasElement RegexFullMatch SequenceMap
    StringConcat StringNormalizer StringSplit TfIdfVectorizer""".split()
)


class _UnwatchedCoreError(UncacheableError):
    cause = Cause.STATE
    worth_a_warning = True


class _OnBaseline(dict[str, Any]):
    """Options under the portable target."""


class OpenVino(Backend):
    """The option `device` names the device. Every other option is one of its properties."""

    formats = ("onnx", "openvino")
    registered_name = "openvino"
    overlooked_quirks = ("duplicate node names",)
    suspect_operators = (
        "RotaryEmbedding",
        "com.microsoft.RotaryEmbedding",
        "com.microsoft.GroupQueryAttention",
    )

    def __init__(self, core: Any = None) -> None:
        """With a program's own `core`, all that was set on it counts too."""
        self._callers_core = core

    @property
    def core(self) -> Any:
        return self._callers_core or _core()

    def has_only_a_cpu(self) -> bool:
        """Whether AUTO has no choice, and no settings of its own."""
        tuned = any(scope for scope, _ in set_properties(self._calls(), "AUTO"))
        return not tuned and list(self.core.available_devices) == ["CPU"]

    def version(self) -> str:
        return str(openvino.get_version())

    def key_revision(self, request: Request) -> int:
        return 2  # the blobs of revision 1 were stored without a proof

    def parse_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        named = {str(name): value for name, value in options.items() if str(name) not in OWN_CACHE}
        return {"device": "CPU"} | named

    def portable_options(self, request: Request) -> dict[str, Any]:
        # A blob is for the instruction set that its process may use, and no other imports it.
        if request.options["device"] != "CPU":
            raise UncacheableError(
                "OpenVINO compiles for the very device that it finds", Cause.HARDWARE
            )
        check_baseline()
        if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() != "AVX2":
            raise UncacheableError(
                "OpenVINO has a baseline only for a whole process. Start it with "
                "ONEDNN_MAX_CPU_ISA=AVX2, where the cache is filled and where it is used",
                Cause.HARDWARE,
            )
        return _OnBaseline(request.options)

    def written_options(self, options: dict[str, Any]) -> Mapping[str, Any]:
        return written_properties(options)

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        # It fuses an operator with its weight only if nothing else reads that weight.
        sharing = request.summary.weight_sharing
        return {"model": request.summary.model} | ({"sharing": sharing} if sharing else {})

    def keyed_options(self, options: dict[str, Any]) -> Mapping[str, str]:
        keyed = keyed_properties(options) | keyed_history(self._calls(), options["device"])
        variables = self.keyed_environment("OV_", "ONEDNN_", "DNNL_", harmless=_HARMLESS_VARIABLES)
        return keyed | variables

    def needs_names(self, request: Request) -> bool:
        on_core = set_properties(self._calls(), request.options["device"])
        return any("PERF_COUNT" in each for each in (request.options, *(p for _, p in on_core)))

    def target(self, options: dict[str, Any]) -> Mapping[str, str]:
        device = options["device"]
        if device == "CPU":
            portable = isinstance(options, _OnBaseline)
            return on_baseline() | float_mode() if portable else super().target(options)
        if device.partition(":")[0] in VIRTUAL_DEVICES:
            raise UncacheableError(f"{device} chooses its hardware at run time", Cause.HARDWARE)
        return describe_device(device, lambda *asked: str(self.core.get_property(*asked)))

    def supports(self, domain: str, operator: str) -> bool:
        return domain == "" and operator not in _UNSUPPORTED

    def piece_options(self, options: dict[str, Any], *, own_threads: bool) -> dict[str, Any]:
        # With no stream of its own, a model runs on the caller's thread and the shared workers.
        chosen = options["device"] != "CPU" or not {"NUM_STREAMS", "PERFORMANCE_HINT"}.isdisjoint(
            options
        )
        return options if chosen else options | {"NUM_STREAMS": "0"}

    def cost(self, request: Request) -> Cost:
        # The fresh model, its export, and the imported one are all held at once.
        weights = request.summary.weight_bytes
        return Cost(disk=weights, memory=4 * weights + 64_000_000)

    def build(self, request: Request, folder: Path) -> Details | None:
        began = time.perf_counter()
        exported, fresh = io.BytesIO(), self.load_plain(request)
        details = {"plain_seconds": time.perf_counter() - began}
        fresh.export_model(exported)
        named = re.search(rb"isa=(.*)", bytes(exported.getbuffer()[:256]))
        if isinstance(request.options, _OnBaseline) and named and b"AVX2" not in named[1]:
            raise UncacheableError(
                "ONEDNN_MAX_CPU_ISA was set after OpenVINO had read it", Cause.STATE
            )
        (folder / _BLOB).write_bytes(exported.getbuffer())
        request.prove_against(fresh)
        return details

    def load(self, request: Request, folder: Path, details: Details) -> Any:
        device, properties = self._device_and_properties(request)
        properties.pop("CACHE_DIR", None)  # an import uses no cache, and 2025.4 refuses the name
        return import_mapped(self.core, folder / _BLOB, device, properties)

    def load_plain(self, request: Request) -> Any:
        source, settings = request.source, self._device_and_properties(request)
        if request.summary.format != "openvino":
            with request.model_file() as path:
                return compile_natively(self.core, str(path), *settings)
        if source.path and not request.shapes:
            return compile_natively(self.core, utf8_path(source.path), *settings)
        if source.original is not None:
            model = source.original.clone() if request.shapes else source.original
        elif source.path:
            model = self.core.read_model(utf8_path(source.path))
        else:
            weights = source.sibling(".bin").whole() if source.companions else b""
            model = self.core.read_model(source.main.whole(), weights)
        if request.shapes:
            model.reshape({request.inputs.index(n): list(s) for n, s in request.shapes.items()})
        return compile_natively(self.core, model, *settings)

    def describe_ports(self, loaded: Any) -> object:
        return [
            [(sorted(p.names), p.element_type.get_type_name(), str(p.partial_shape)) for p in ports]
            for ports in (loaded.inputs, loaded.outputs)
        ]

    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        # A request for each call, as the compiled model's own is not safe for threads.
        infer = loaded.create_infer_request().infer
        if request.summary.format != "openvino":
            results = infer(dict(inputs))
            return {name: results[name] for name in request.outputs}
        # By position, as a port of an IR need not have a name.
        results = infer([inputs[name] for name in request.inputs])
        return {name: results[loaded.output(at)] for at, name in enumerate(request.outputs)}

    def sample_options(self) -> Mapping[str, Mapping[str, Any]]:
        return {device: {"device": device} for device in self.core.available_devices}

    def other_option(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"PERFORMANCE_HINT": "THROUGHPUT"}

    def how_to_load(self, details: Details) -> str:
        return f"Pass {_BLOB} to Core.import_model, with the same device and properties."

    def _calls(self) -> list[MethodCall]:
        calls = [] if self._callers_core is None else history(self._callers_core)
        if calls is None:
            raise _UnwatchedCoreError(
                "an openvino.Core hides what was set on it. "
                "Call graphkey.install() before making it"
            )
        return calls

    def _has_a_precision(self) -> bool:
        return any(_PRECISION in each for _, each in set_properties(self._calls(), "CPU"))

    def _device_and_properties(self, request: Request) -> tuple[str, dict[str, Any]]:
        properties = dict(request.options)
        device = properties.pop("device")
        if isinstance(request.options, _OnBaseline) and not self._has_a_precision():
            # It would choose bfloat16 by the CPU's features, which the baseline has no kernels for.
            properties.setdefault(_PRECISION, "f32")
        return device, properties | ({"CACHE_DIR": ""} if self._callers_core else {})


@functools.cache
def _core() -> Any:
    return Core()
