"""Names the devices that OpenVINO compiles for, with their drivers, by asking OpenVINO."""

import ctypes
import functools
import re
from collections.abc import Callable

from graphkey._base.errors import Cause, UncacheableError

Ask = Callable[[str, str], str]
"""Gives a property of a device as text, or raises RuntimeError."""

VIRTUAL_DEVICES = ("AUTO", "MULTI", "HETERO", "BATCH")
_MARKS = ("FULL_DEVICE_NAME", "ARCHITECTURE", "_VERSION", "GPU_DEVICE_ID", "EXECUTION_UNITS_COUNT")


def describe_device(device: str, ask: Ask) -> dict[str, str]:
    """A GPU or an NPU. Its driver takes part in the compile."""
    # The GPU plug-in answers for its driver, but does not list that property.
    driver = f"{device.partition('.')[0]}_DRIVER_VERSION"
    try:
        offered = re.findall(r"\w+", ask(device, "SUPPORTED_PROPERTIES"))
        wanted = sorted({driver, *(name for name in offered if name.endswith(_MARKS))})
        return {name.lower(): ask(device, name) for name in wanted}
    except RuntimeError as error:
        reason = f"OpenVINO does not describe the device {device} and its driver"
        raise UncacheableError(reason, Cause.HARDWARE) from error


class _Devices(ctypes.Structure):
    _fields_ = (("names", ctypes.POINTER(ctypes.c_char_p)), ("count", ctypes.c_size_t))


class NativeCore:
    """OpenVINO through its C library, for a runtime that brings that and no Python package."""

    def __init__(self, library: str) -> None:
        self._core = ctypes.c_void_p()
        try:
            self._library = ctypes.CDLL(library)
        except OSError as error:
            raise UncacheableError(
                "OpenVINO's library cannot be loaded to name devices", Cause.HARDWARE
            ) from error
        if self._library.ov_core_create(ctypes.byref(self._core)):
            raise UncacheableError(
                "OpenVINO does not start, so it cannot name its devices", Cause.HARDWARE
            )

    def devices(self) -> list[str]:
        found = _Devices()
        if self._library.ov_core_get_available_devices(self._core, ctypes.byref(found)):
            raise UncacheableError("OpenVINO does not list its devices", Cause.HARDWARE)
        names = [found.names[index].decode() for index in range(found.count)]
        self._library.ov_available_devices_free(ctypes.byref(found))
        return names

    def ask(self, device: str, name: str) -> str:
        text = ctypes.c_char_p()
        arguments = (self._core, device.encode(), name.encode(), ctypes.byref(text))
        if self._library.ov_core_get_property(*arguments):
            raise RuntimeError(f"{device} has no property {name}")
        answer = (text.value or b"").decode("latin-1")
        self._library.ov_free(text)
        return answer


native_core = functools.cache(NativeCore)
