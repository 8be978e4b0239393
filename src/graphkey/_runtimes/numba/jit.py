"""Numba for `warm` and `selftest`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np

from graphkey._runtimes.numba import hook
from graphkey.plugin import Jit, check_version


class Numba(Jit):
    def devices(self) -> Sequence[str]:
        check_version("numba", numba.__version__, hook.OLDEST, hook.NEWEST, checked_by="numba")
        return ["cpu"]

    def run_sample(self, device: str, sample: Mapping[str, Any], *, hooked: bool) -> Any:
        w, factor = sample["w"], sample["factor"]
        if hooked:
            hook.install()

        def sample_function(x: Any) -> Any:
            y = np.zeros_like(x)
            for row, column, at in np.ndindex(len(x), len(w), len(w)):
                y[row, column] += x[row, at] * w[at, column]
            return np.maximum(y, 0) * factor

        return numba.njit(sample_function, nogil=sample["other_option"])(sample["x"])
