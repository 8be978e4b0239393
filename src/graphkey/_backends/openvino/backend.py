"""OpenVINO: a compiled model, exported and imported."""

import functools
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import openvino

from graphkey._backends.intel import VIRTUAL_DEVICES, describe_device
from graphkey._backends.protocol import Backend, Details, Made
from graphkey._backends.request import Request
from graphkey._base.errors import UncacheableError

_BLOB = "model.blob"
_RUN_TIME = frozenset({"INFERENCE_NUM_THREADS", "LOG_LEVEL", "ENABLE_CPU_PINNING"})
_HARMLESS_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "ONEDNN_DEFAULT_FPMATH_MODE")
_UNSUPPORTED = frozenset(
    """Bernoulli Det Optional OptionalGetElement OptionalHasElement RegexFullMatch SequenceMap
    StringConcat StringNormalizer StringSplit TfIdfVectorizer""".split()
)

# An imported model reads its weights from the mapping but does not keep it alive, and an infer
# request can outlive every Python object that could. So each file stays mapped, once, for good.
_mapped: dict[tuple[int, int], Any] = {}


class OpenVino(Backend):
    """The option `device` names the device. Every other option is one of its properties."""

    overlooked_quirks = ("duplicate node names",)
    suspect_operators = (
        "RotaryEmbedding",
        "com.microsoft.RotaryEmbedding",
        "com.microsoft.GroupQueryAttention",
    )

    def version(self) -> str:
        return str(openvino.get_version())

    def key_revision(self, request: Request) -> int:
        return 2  # the blobs of revision 1 were stored without a proof

    def parse_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"device": "CPU"} | {str(name): value for name, value in options.items()}

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        # It fuses an operator with its weight only if nothing else reads that weight.
        sharing = request.summary.weight_sharing
        return {"model": request.summary.model} | ({"sharing": sharing} if sharing else {})

    def keyed_options(self, options: dict[str, Any]) -> Mapping[str, str]:
        if options.get("CACHE_DIR"):
            raise UncacheableError("the option CACHE_DIR asks for OpenVINO's own cache")
        keyed = {
            name: self._text(value) for name, value in options.items() if name not in _RUN_TIME
        }
        variables = self.keyed_environment("OV_", "ONEDNN_", "DNNL_", harmless=_HARMLESS_VARIABLES)
        return keyed | variables

    def needs_names(self, request: Request) -> bool:
        return "PERF_COUNT" in request.options

    def target(self, options: dict[str, Any]) -> Mapping[str, str]:
        device = options["device"]
        if device == "CPU":
            return super().target(options)
        if device.partition(":")[0] in VIRTUAL_DEVICES:
            raise UncacheableError(f"{device} chooses its hardware at run time")
        return describe_device(device, lambda *asked: str(_core().get_property(*asked)))

    def supports(self, domain: str, operator: str) -> bool:
        return domain == "" and operator not in _UNSUPPORTED

    def piece_options(self, options: dict[str, Any], *, own_threads: bool) -> dict[str, Any]:
        # With no stream of its own, a model runs on the caller's thread and the shared workers.
        chosen = options["device"] != "CPU" or not {"NUM_STREAMS", "PERFORMANCE_HINT"}.isdisjoint(
            options
        )
        return options if chosen else options | {"NUM_STREAMS": "0"}

    def build(self, request: Request, folder: Path) -> Made:
        exported, fresh = io.BytesIO(), self.load_plain(request)
        fresh.export_model(exported)
        (folder / _BLOB).write_bytes(exported.getbuffer())
        return {}, fresh

    def load(self, request: Request, folder: Path, details: Details) -> Any:
        with open(folder / _BLOB, "rb") as file:
            status = os.fstat(file.fileno())
            identity = (status.st_dev, status.st_ino)
            if identity not in _mapped:
                # Copy-on-write, as a tensor must be writable to be shared and not copied.
                _mapped[identity] = openvino.Tensor(
                    np.memmap(file, np.uint8, "c"), shared_memory=True
                )
        return _core().import_model(_mapped[identity], *_device_and_properties(request))

    def load_plain(self, request: Request) -> Any:
        with request.model_file() as path:
            return _core().compile_model(str(path), *_device_and_properties(request))

    def describe_ports(self, loaded: Any) -> object:
        return [
            [(sorted(p.names), p.element_type.get_type_name(), str(p.partial_shape)) for p in ports]
            for ports in (loaded.inputs, loaded.outputs)
        ]

    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        # A request for each call, as the compiled model's own is not safe for threads.
        results = loaded.create_infer_request().infer(dict(inputs))
        return {name: results[name] for name in request.outputs}

    def how_to_load(self, details: Details) -> str:
        return f"Pass {_BLOB} to Core.import_model, with the same device and properties."

    def _text(self, value: Any) -> str:
        """OpenVINO's enums and element types print as what they are."""
        is_own = type(value).__module__.startswith("openvino") and " at 0x" not in str(value)
        return str(value) if is_own else self.option_text(value)


@functools.cache
def _core() -> Any:
    return openvino.Core()


def _device_and_properties(request: Request) -> tuple[str, dict[str, Any]]:
    properties = dict(request.options)
    return properties.pop("device"), properties
