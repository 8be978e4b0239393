"""Names an NVIDIA GPU and the libraries that compile for it, by asking those libraries."""

import ctypes
import functools
import os
from collections.abc import Iterator

from graphkey.plugin import Cause, UncacheableError

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


@functools.cache
def gpu(index: int) -> dict[str, str]:
    """The CUDA runtime is left out. No artifact holds its code, and which of several can be
    loaded depends on whether torch was imported first."""
    driver = next(_libraries("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), None)
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    if (
        driver is None
        or driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), index)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    ):
        raise UncacheableError(f"the CUDA driver does not describe GPU {index}", Cause.HARDWARE)
    return {
        "gpu": name.value.decode("latin-1"),
        "compute capability": f"{major.value}.{minor.value}",
        "cuda driver": str(version.value),
    }


@functools.cache
def tensorrt_versions() -> str:
    """All that can be loaded, as onnxruntime does not say which one it was linked to."""
    pattern = "nvinfer_{}.dll" if os.name == "nt" else "libnvinfer.so.{}"
    libraries = _libraries(*map(pattern.format, range(8, 14)))
    if versions := " ".join(str(library.getInferLibVersion()) for library in libraries):
        return versions
    raise UncacheableError(
        "TensorRT's library cannot be loaded to ask its version", Cause.TOOLCHAIN
    )


@functools.cache
def tensorrt_rtx_versions(folder: str = "") -> str:
    """A plug-in brings the library in its own `folder`."""
    names = [f"tensorrt_rtx_1_{minor}.dll" for minor in range(10)]
    names = names if os.name == "nt" else ["libtensorrt_rtx.so.1"]
    libraries = _libraries(*(os.path.join(folder, name) for name in names), *names)
    versions = {str(library.getInferLibVersion()) for library in libraries}
    if not versions:
        raise UncacheableError(
            "TensorRT RTX's library cannot be loaded to ask its version", Cause.TOOLCHAIN
        )
    return " ".join(sorted(versions))


def _libraries(*names: str) -> Iterator[ctypes.CDLL]:
    for name in names:
        try:
            yield ctypes.CDLL(name, winmode=0)
        except OSError:
            continue
