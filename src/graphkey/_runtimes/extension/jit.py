"""Native extensions for `warm` and `selftest`."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkey._runtimes.extension import hook
from graphkey.plugin import Jit, temporary_folder

_SOURCE = """
extern "C" void sample(const float* x, const float* w, float* y, int rows, int size) {
  for (int i = 0; i < rows * size; i++) {
    float sum = 0;
    for (int k = 0; k < size; k++) sum += x[i / size * size + k] * w[k * size + i %% size];
    y[i] = sum > 0 ? sum * %r : 0;
  }
}
"""


class Extension(Jit):
    def devices(self) -> Sequence[str]:
        from torch.utils.cpp_extension import verify_ninja_availability

        verify_ninja_availability()
        hook.for_torch()
        return ["cpu"]

    def run_sample(self, device: str, sample: Mapping[str, Any], *, hooked: bool) -> Any:
        from torch.utils import cpp_extension

        if hooked:
            hook.for_torch()
        cpp_extension.JIT_EXTENSION_VERSIONER.entries.clear()  # or it would get another name
        with temporary_folder() as folder:
            path = cpp_extension.load_inline(
                "sample",
                _SOURCE % sample["factor"],
                extra_cflags=["-O1" if sample["other_option"] else "-O2"],
                build_directory=str(folder),
                is_python_module=False,
                no_implicit_headers=True,
            )
            arrays = sample["x"], sample["w"], (y := np.empty_like(sample["x"]))
            ctypes.CDLL(path).sample(*(each.ctypes for each in arrays), *y.shape)
        return y
