"""A driver for Triton on a machine with no card. Kernels compile for real, and launches are noted."""

import os
import types

from triton.backends.compiler import GPUTarget
from triton.runtime import driver

launched = []


class Driver:
    utils = types.SimpleNamespace(
        get_device_properties=lambda device: {
            "max_shared_mem": int(os.environ.get("SHARED_BYTES", 232448)),
            "multiprocessor_count": int(os.environ.get("MULTIPROCESSORS", 132)),
        },
        load_binary=lambda name, code, shared, device: (code, code, 32, 0, 1024),
        unload_module=lambda module: None,
    )

    def get_current_target(self):
        return GPUTarget("cuda", int(os.environ.get("ARCHITECTURE", 90)), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        return lambda *arguments: launched.append(source)


class Tensor:
    dtype = "float32"
    zeroed = 0

    def data_ptr(self):
        return 1024

    def zero_(self):
        self.zeroed += 1


driver.set_active(Driver())
