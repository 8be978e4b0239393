"""Keys a provider that is registered from a library of its own, as QNN's and TensorRT RTX's are."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from graphkey._runtimes.onnxruntime.providers import RUN_TIME_OPTIONS
from graphkey.plugin import Cause, UncacheableError, file_digest, option_text

_NVIDIA = 0x10DE
# Where a device sits in one machine says nothing of what it is.
_PLACES = ("LUID", "DxgiAdapterNumber", "DxgiHighPerformanceIndex", "card_idx", "pci_bus_id")


def keyed_plugin(devices: Sequence[Any], options: Mapping[str, str]) -> dict[str, str]:
    name, about = devices[0].ep_name, dict(devices[0].ep_metadata)
    library = about.pop("library_path", "")
    if not os.path.isfile(library):
        raise UncacheableError(
            f"{name} was added by its devices, but names no library to key", Cause.TOOLCHAIN
        )
    given = {**devices[0].ep_options, **options}
    keyed = {
        f"{name} library": f"file {file_digest(library)}",
        f"{name} metadata": option_text(about),
        f"{name} devices": "; ".join(_described(each.device) for each in devices),
        **{f"{name}.{k}": option_text(v) for k, v in given.items() if k not in RUN_TIME_OPTIONS},
    }
    if devices[0].device.vendor_id == _NVIDIA:
        from graphkey._runtimes.onnxruntime import nvidia

        keyed |= {f"{name} {k}": v for k, v in nvidia.gpu(int(given.get("device_id", 0))).items()}
        if "rtx" in os.path.basename(library).lower():
            keyed[f"{name} tensorrt rtx"] = nvidia.tensorrt_rtx_versions(os.path.dirname(library))
    return keyed


def _described(device: Any) -> str:
    about = {name: text for name, text in device.metadata.items() if name not in _PLACES}
    return f"{device.type.name} {device.vendor_id:x}:{device.device_id:x} {option_text(about)}"
